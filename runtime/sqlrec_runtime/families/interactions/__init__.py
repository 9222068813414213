"""Recommenders that count and solve, on NumPy and SciPy."""
