"""Each figure, and what they share."""
