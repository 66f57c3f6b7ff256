"""Benchmarks of time, memory and compiled programs."""
