"""Paths, who owns what is on disk, and replacing it whole."""
