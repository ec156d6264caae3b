"""How far a pattern can be trusted: its interval, and which features follow the target itself."""
