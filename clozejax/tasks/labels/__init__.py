"""What the tasks share in reading labels."""
