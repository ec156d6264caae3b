"""Finding values that are probably mistakes. `io.screening` decides what becomes of their subjects."""
