"""What can be done about a confound: to the features, the subjects or the predictions."""
