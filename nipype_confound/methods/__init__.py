"""Statistics: arrays in, arrays out. Nothing here reads a file or imports Nipype."""
