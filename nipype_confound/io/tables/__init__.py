"""Tables as people save them, and the region measures in them."""
