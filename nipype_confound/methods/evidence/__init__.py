"""What predictions and confounds show: scores, intervals and tests."""
