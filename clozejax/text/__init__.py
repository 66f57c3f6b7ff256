"""Tokenises text, places special tokens, and aligns characters, words and tokens."""
