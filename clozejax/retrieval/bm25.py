"""BM25, the first stage for a collection that comes without a run."""

import collections
import importlib.resources
import re
from collections.abc import Iterator, Sequence

import numpy as np

_K1, _B = 1.2, 0.75


def bm25_scores(documents: Sequence[str], queries: Sequence[str]) -> Iterator[np.ndarray]:
    """Yields every document's score for each query. Words are lower-cased, and not stemmed."""
    from scipy import sparse

    # This is the English list of the Glasgow Information Retrieval Group, as scikit-learn has it.
    listed = importlib.resources.files(__package__).joinpath("stop_words.txt").read_text("utf-8")
    stop_words, vocabulary = set(listed.split()), dict[str, int]()

    def count_words(text: str) -> collections.Counter[str]:
        return collections.Counter(
            x for x in re.findall(r"\w+", text.lower()) if x not in stop_words
        )

    word_ids, frequencies, starts = list[int](), list[int](), [0]
    for counts in map(count_words, documents):
        word_ids += (vocabulary.setdefault(word, len(vocabulary)) for word in counts)
        frequencies += counts.values()
        starts.append(len(word_ids))
    shape = len(documents), len(vocabulary)
    matrix = sparse.csr_array((frequencies, word_ids, starts), shape, np.float64).tocoo()
    lengths = np.bincount(matrix.row, matrix.data, len(documents))
    document_counts = np.bincount(matrix.col, minlength=len(vocabulary))
    idf = np.log(1 + (len(documents) - document_counts + 0.5) / (document_counts + 0.5))
    damping = _K1 * (1 - _B + _B * lengths[matrix.row] / max(lengths.mean(), 1e-9))
    matrix.data = idf[matrix.col] * matrix.data * (_K1 + 1) / (matrix.data + damping)
    by_word = matrix.T.tocsr()
    for counts in map(count_words, queries):
        words = sorted(word for word in counts if word in vocabulary)
        rows = by_word[[vocabulary[word] for word in words]]
        yield np.array([counts[word] for word in words], np.float64) @ rows
