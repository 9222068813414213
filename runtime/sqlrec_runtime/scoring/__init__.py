"""Scores rows with a loaded model."""
