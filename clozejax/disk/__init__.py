"""Handles paths, tells which files clozejax wrote, and replaces them atomically."""
