"""The saved-model format and Hugging Face conversion: arrays and JSON only."""
