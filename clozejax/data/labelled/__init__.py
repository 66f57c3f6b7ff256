"""The tasks' file formats. Each module turns files into records, and a record into an item."""
