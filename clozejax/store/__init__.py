"""Reads and writes saved models and runs, and converts to and from other programs' formats."""
