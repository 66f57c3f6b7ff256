"""Search and ranking: collections, BM25, nearest neighbours and their metrics."""
