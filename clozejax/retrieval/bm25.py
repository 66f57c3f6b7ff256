"""BM25, the first stage for a collection that comes without a run."""

from collections.abc import Iterator, Sequence

import numpy as np

_K1, _B = 1.2, 0.75


def bm25_scores(documents: Sequence[str], queries: Sequence[str]) -> Iterator[np.ndarray]:
    """For each query, every document's score. Words are lower-cased, and not stemmed."""
    from sklearn.feature_extraction.text import CountVectorizer

    # The extra document keeps the vocabulary from being empty.
    counter = CountVectorizer(token_pattern=r"\w+", stop_words="english", dtype=np.float64)
    counts = counter.fit_transform([*documents, "_"])[:-1].tocoo()
    lengths = np.bincount(counts.row, counts.data, len(documents))
    holders = np.bincount(counts.col, minlength=counts.shape[1])
    rarity = np.log(1 + (len(documents) - holders + 0.5) / (holders + 0.5))
    damping = _K1 * (1 - _B + _B * lengths[counts.row] / max(lengths.mean(), 1e-9))
    counts.data = rarity[counts.col] * counts.data * (_K1 + 1) / (counts.data + damping)
    by_word = counts.T.tocsr()
    return ((query @ by_word).toarray()[0] for query in counter.transform(queries))
