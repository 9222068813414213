"""Trials of a model's settings: the loop that runs them, their record, and Optuna's proposals."""
