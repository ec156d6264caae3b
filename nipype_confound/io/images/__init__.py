"""Volumes and surface maps: finding them, reading them as features, and writing maps back."""
