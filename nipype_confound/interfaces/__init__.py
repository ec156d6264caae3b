"""Nipype interfaces, one for each step."""
