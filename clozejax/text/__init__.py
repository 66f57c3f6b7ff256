"""Tokenizers, special tokens, and the alignment of characters, words and pieces."""
