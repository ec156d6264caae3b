"""BIDS: finding images and participants in a derivative, and writing our own."""
