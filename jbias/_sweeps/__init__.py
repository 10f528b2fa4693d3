"""Grids of runs: their configuration, and their scheduling in this process or on a cluster."""
