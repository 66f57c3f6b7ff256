"""Tuning the masking hyperparameters during a run, with a multi-armed bandit."""
