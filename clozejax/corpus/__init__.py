"""From documents to a token store, and from that to batches."""
