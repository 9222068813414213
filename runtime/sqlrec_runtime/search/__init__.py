"""Hyperparameter search: the loop that runs trials, their record, and Optuna's proposals."""
