"""Figures, the HTML report and notebook display."""
