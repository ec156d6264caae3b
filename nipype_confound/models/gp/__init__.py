"""Gaussian process regression: kernels, likelihood, fits, and the compact form that is saved."""
