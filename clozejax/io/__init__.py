"""Reading the user's data: sources, their formats, and their records."""
