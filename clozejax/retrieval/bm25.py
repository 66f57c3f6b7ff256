"""BM25: the first stage for a collection that comes without a run, and half of a hybrid search."""

import collections
import functools
import importlib.resources
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from clozejax.text.scripts import UNSPACED

if TYPE_CHECKING:
    from scipy import sparse

_K1, _B = 1.2, 0.75
_CODE = re.compile(r"\b\w++(?:[-./:]\w++)++")


@functools.cache
def _stop_words() -> set[str]:
    """Returns the list of the Glasgow Information Retrieval Group, as scikit-learn has it."""
    listed = importlib.resources.files(__package__).joinpath("stop_words.txt").read_text("utf-8")
    return set(listed.split())


def plain_words(text: str) -> list[str]:
    """Returns the words in lower case and not stemmed, without English stop words."""
    stop_words = _stop_words()
    return [word for word in re.findall(r"\w+", text.lower()) if word not in stop_words]


def words_and_codes(text: str) -> list[str]:
    """Returns those, and each code such as `XK-40.1` whole. Each Chinese character is a word."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("\u2010", "-")
    text = UNSPACED.sub(r" \g<0> ", text)
    return plain_words(text) + [code for code in _CODE.findall(text) if re.search(r"\d", code)]


class Bm25:
    """Scores texts for some queries, once all have been counted. It keeps only the queries' words.

    The axes are Q queries, N texts and W words.
    """

    def __init__(self, queries: Sequence[str], words_of: Callable[[str], list[str]]) -> None:
        self._words_of = words_of
        words = sorted({word for query in queries for word in words_of(query)})
        self._columns = {word: column for column, word in enumerate(words)}
        self.queries_QW = self._counts(queries)[0]
        self._texts_with_W = np.zeros(len(words), np.int64)
        self._texts = self._words = 0

    def _counts(self, texts: Sequence[str]) -> tuple["sparse.csr_array", np.ndarray]:
        """Returns how often each text has each of the queries' words, and its length."""
        from scipy import sparse

        columns, counts, starts, lengths = list[int](), list[int](), [0], []
        for words in map(self._words_of, texts):
            shared = collections.Counter(self._columns[x] for x in words if x in self._columns)
            columns += sorted(shared)
            counts += (shared[column] for column in sorted(shared))
            starts.append(len(columns))
            lengths.append(len(words))
        shape = len(texts), len(self._columns)
        return sparse.csr_array((counts, columns, starts), shape, np.float64), np.array(lengths)

    def count(self, texts: Sequence[str]) -> None:
        counts_NW, lengths_N = self._counts(texts)
        self._texts_with_W += np.bincount(counts_NW.indices, minlength=len(self._columns))
        self._texts += len(texts)
        self._words += int(lengths_N.sum())

    def weights(self, texts: Sequence[str]) -> "sparse.csr_array":
        """Returns [W, N]. `queries_QW` times this gives the scores."""
        counts_NW, lengths_N = self._counts(texts)
        idf_W = np.log(1 + (self._texts - self._texts_with_W + 0.5) / (self._texts_with_W + 0.5))
        matrix = counts_NW.tocoo()
        damping = _K1 * (1 - _B + _B * lengths_N[matrix.row] / max(self._words / self._texts, 1e-9))
        matrix.data = idf_W[matrix.col] * matrix.data * (_K1 + 1) / (matrix.data + damping)
        return matrix.T.tocsr()


def bm25_scores(documents: Sequence[str], queries: Sequence[str]) -> Iterator[np.ndarray]:
    """Yields every document's score for each query, by their plain words."""
    bm25 = Bm25(queries, plain_words)
    bm25.count(documents)
    weights_WN = bm25.weights(documents)
    for row in range(len(queries)):
        yield (bm25.queries_QW[[row]] @ weights_WN).toarray()[0]
