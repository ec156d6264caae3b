"""The confounding power and the bias-aware cost of Ferrari et al. (2019)."""
