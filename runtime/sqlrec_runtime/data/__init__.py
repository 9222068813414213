"""Staged rows as they are: their values, labels, splits and slices."""
