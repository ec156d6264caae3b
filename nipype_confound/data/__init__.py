"""The subjects of an analysis, their features, and how they are split and permuted."""
