"""What a user runs before or beside training: `plan`, `preview`, `doctor` and the demo."""
