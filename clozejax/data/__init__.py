"""From files to rows: readers, the token store and batches."""
