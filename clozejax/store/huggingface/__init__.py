"""Reading and writing the folders of `transformers`, without PyTorch."""
