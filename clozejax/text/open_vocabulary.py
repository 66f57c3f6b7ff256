"""Tokenises for a character CNN, for which a word outside the vocabulary keeps its spelling."""

from collections.abc import Mapping, Sequence

import numpy as np

from clozejax.errors import InputError
from clozejax.text.spelling import Lexicon, spell_words
from clozejax.text.template import Template
from clozejax.text.tokenizer import Encoded, Tokenizer


class SpellingTokenizer(Tokenizer):
    """Gives an unknown word an id past the vocabulary, which the template turns into bytes."""

    def __init__(self, definition: str, roles: Mapping[str, str] | None = None) -> None:
        super().__init__(definition, roles)
        specials = self.specials
        if type(self._backend.model).__name__ != "WordLevel" or specials.unk is None:
            raise InputError("A character CNN needs a word tokenizer that has an unknown token.")
        words = [self._backend.id_to_token(index) or "" for index in range(self.vocab_size)]
        self._lexicon = Lexicon(words, specials.pad, (specials.cls, specials.sep), specials.unk)

    def template(self, pattern: str) -> Template:
        return Template(pattern, self.specials, self._lexicon)

    def _with_unknown(self, texts: Sequence[str]) -> list[tuple[Encoded, list[bytes]]]:
        """Tokenises texts, and also returns the bytes of each one's unknown words."""
        normalizer, results = self._backend.normalizer, []
        for text, encoded in zip(texts, super().encode(texts), strict=True):
            # A word's own end leaves out the accents that were composed into its last letter.
            starts = [*encoded.offsets[:, 0].tolist(), len(text)]
            unknown_indices = np.flatnonzero(encoded.ids == self.specials.unk).tolist()
            words = [text[starts[index] : starts[index + 1]] for index in unknown_indices]
            if normalizer:
                words = list(map(normalizer.normalize_str, words))
            results.append((encoded, [word.strip().encode() for word in words]))
        return results

    def encode(self, texts: Sequence[str]) -> list[Encoded]:
        results = self._with_unknown(texts)
        for encoded, words in results:
            encoded.ids[encoded.ids == self.specials.unk] = list(map(self._lexicon.other_id, words))
        return [encoded for encoded, _ in results]

    def encode_for_store(self, texts: Sequence[str]) -> list[tuple[Encoded, np.ndarray]]:
        return [(encoded, spell_words(words)) for encoded, words in self._with_unknown(texts)]

    def ids(self, texts: Sequence[str]) -> list[np.ndarray]:
        return [encoded.ids for encoded in self.encode(texts)]

    def spell(self, index: int) -> str:
        known = index < self.vocab_size
        return super().spell(index) if known else self._lexicon.words[index].decode()
