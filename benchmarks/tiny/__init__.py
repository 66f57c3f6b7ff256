"""The mode `--tiny`: made-up data and random models, on which a benchmark takes seconds."""
