"""Trials of a model's settings: how one runs, and which comes next."""
