"""Ferrari et al. (2019): how far a confound could mislead a classifier."""
