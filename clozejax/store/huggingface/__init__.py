"""Reads and writes the folders of `transformers`, without PyTorch."""
