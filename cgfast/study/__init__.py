"""Grids of runs, and the protocols of the baselines."""
