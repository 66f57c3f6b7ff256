"""A run on disk: setting it up, its folder, its checkpoints and its metrics."""
