"""Strategies for dealing with confounds, their parts, and fitting them across splits."""
