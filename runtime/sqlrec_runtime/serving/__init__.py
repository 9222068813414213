"""Stored models in a caller's own process."""
