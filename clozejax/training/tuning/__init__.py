"""Tuning a run's knobs while it runs. Nothing here knows more than arms and rewards."""
