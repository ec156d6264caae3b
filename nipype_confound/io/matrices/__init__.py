"""Connectivity: from matrices or time series, in files or in memory, to subject x edge values."""
