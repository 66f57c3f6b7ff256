"""Experiments on what the models learn, and on how good their answers are."""
