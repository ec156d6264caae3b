"""Scores, intervals and tests of predictions, and the findings that follow from them."""
