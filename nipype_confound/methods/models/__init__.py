"""The models that are fitted: Gaussian processes and the bias-aware network."""
