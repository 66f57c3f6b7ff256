"""Wraps a `tokenizers` tokenizer so that all input is text: `<s>` in it is three characters."""

import dataclasses
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
from tokenizers import pre_tokenizers

from clozejax.errors import InputError
from clozejax.text.scripts import UNSPACED
from clozejax.text.template import SpecialIds, Template
from clozejax.text.word_rule import MOST_LATER_BYTES, Edges, WordRule, edges_of

# Each role goes to the first of its names that the vocabulary has.
_ROLES = {
    "pad": ("<pad>", "[PAD]"),
    "cls": ("<cls>", "[CLS]", "<s>"),
    "sep": ("<sep>", "[SEP]", "</s>"),
    "mask": ("<mask>", "[MASK]"),
    "unk": ("<unk>", "[UNK]"),
}
# In characters. The library takes hundreds of bytes for each while it works.
_AT_ONCE, _SLICE, _MARGIN = 2**19, 2**16, 2**9
# How byte-level BPE spells a byte that starts a character of two, and a byte that continues one.
_FIRST_BYTE, _LATER_BYTE = "\xc3", "\xa1"


@dataclasses.dataclass(frozen=True)
class Encoded:
    """The tokens of one text, without special tokens."""

    ids: np.ndarray
    word_starts: np.ndarray
    offsets: np.ndarray
    """[tokens, 2]: each token's first character in the text, and the one after its last."""

    def __len__(self) -> int:
        return len(self.ids)

    def between(self, start: int, end: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the ids, word starts and offsets of the tokens that begin in a span of text."""
        span = slice(*np.searchsorted(self.offsets[:, 0], [start, end]))
        return self.ids[span], self.word_starts[span], self.offsets[span]


def _arrays(encoding: tokenizers.Encoding) -> Encoded:
    words = np.array(encoding.word_ids, np.int64)
    word_starts = np.ones(len(words), bool)
    word_starts[1:] = words[1:] != words[:-1]
    offsets = np.array(encoding.offsets, np.int64).reshape(-1, 2)
    return Encoded(np.array(encoding.ids, np.int32), word_starts, offsets)


def _groups(texts: Sequence[str]) -> Iterator[list[str]]:
    """Groups texts to tokenise at once. A text that is longer than a slice is a group by itself."""
    group: list[str] = []
    size = 0
    for text in texts:
        cost = _AT_ONCE if len(text) > _SLICE else len(text) + 1
        if group and size + cost > _AT_ONCE:
            yield group
            group, size = [], 0
        group.append(text)
        size += cost
    if group:
        yield group


class Tokenizer:
    """Turns text into token ids, and knows which special token plays each role."""

    def __init__(self, definition: str, roles: Mapping[str, str] | None = None) -> None:
        """Loads the text of a `tokenizer.json`, and appends any special tokens that it lacks."""
        backend = tokenizers.Tokenizer.from_str(definition)
        backend.no_truncation()
        backend.no_padding()
        if getattr(backend.model, "dropout", None):
            backend.model.dropout = None
        self.roles = dict(roles or {})
        for role, names in _ROLES.items():
            known = [name for name in names if backend.token_to_id(name) is not None]
            if known or role != "unk":
                self.roles.setdefault(role, (known or names)[0])
        added = backend.get_added_tokens_decoder().values()
        declared = {token.content for token in added if token.special}
        backend.add_special_tokens([name for name in self.roles.values() if name not in declared])
        self.definition: str = backend.to_str()

        reserved = {
            index: token.content
            for index, token in backend.get_added_tokens_decoder().items()
            if token.special
        }
        ids: dict[str, Any] = {"unk": None}
        ids |= {role: backend.token_to_id(name) for role, name in self.roles.items()}
        self.specials = SpecialIds(**ids, reserved=tuple(sorted(reserved)))
        self.vocab_size: int = max(backend.get_vocab().values()) + 1

        backend.encode_special_tokens = True
        backend.post_processor = None
        # Some models also hold the special tokens as ordinary subwords. Splitting a name after its
        # first character keeps text from ever becoming one.
        starts = [f"{re.escape(name[0])}(?={re.escape(name[1:])})" for name in reserved.values()]
        split = pre_tokenizers.Split(tokenizers.Regex("|".join(starts)), "merged_with_previous")
        steps = [backend.pre_tokenizer, split] if backend.pre_tokenizer else [split]
        if not isinstance(
            backend.pre_tokenizer, pre_tokenizers.ByteLevel | pre_tokenizers.BertPreTokenizer
        ):
            backend.pre_tokenizer = pre_tokenizers.Sequence(steps)
        self._backend = backend

    @property
    def pre_tokenizer(self) -> pre_tokenizers.PreTokenizer:
        """The pre-tokenizer, with the step that keeps text from becoming a special token."""
        return self._backend.pre_tokenizer

    @functools.cached_property
    def markers(self) -> tuple[str, ...]:
        """The added tokens, such as `[E1]`, that are found even within a word of the text."""
        added = self._backend.get_added_tokens_decoder().values()
        contents = (token.content for token in added if not (token.special or token.single_word))
        return tuple(token for token in contents if token.strip() and not token.isalnum())

    def template(self, pattern: str) -> Template:
        return Template(pattern, self.specials)

    @classmethod
    def from_file(cls, path: Path, roles: Mapping[str, str] | None = None) -> "Tokenizer":
        try:
            return cls(path.read_bytes().decode("utf-8-sig"), roles)
        except Exception as error:  # tokenizers raises nothing more specific
            raise InputError(f"{path}: cannot be read as a tokenizer.json: {error}") from None

    def save(self, path: Path) -> None:
        path.write_text(self.definition, encoding="utf-8")

    def encode(self, texts: Sequence[str]) -> list[Encoded]:
        encoded = []
        for group in _groups(texts):
            if len(group[0]) > _SLICE:
                encoded.append(self._in_slices(group[0]))
            else:
                encoded += map(_arrays, self._backend.encode_batch(group, add_special_tokens=False))
        return encoded

    def _in_slices(self, text: str) -> Encoded:
        """Tokenises a long text in slices, to the same tokens as a whole but in less memory.

        Slices overlap, and are joined where both give the same tokens, well away from their ends.
        Where they do not, as within one huge word, the earlier slice grows until they do.
        """

        def encode_slice(start: int, end: int) -> Encoded:
            encoded = _arrays(self._backend.encode(text[start:end], add_special_tokens=False))
            return dataclasses.replace(encoded, offsets=encoded.offsets + start)

        parts, start, seam, end = [], 0, 0, _SLICE
        current = encode_slice(start, end)
        is_unigram = isinstance(self._backend.model, tokenizers.models.Unigram)
        while end < len(text):
            overlap = end - 2 * _MARGIN, end - _MARGIN
            following = encode_slice(overlap[0] - _MARGIN, overlap[0] - _MARGIN + _SLICE)
            earlier, later = current.between(*overlap), following.between(*overlap)
            # Unigram cuts a word from both ends, so in a run that repeats, agreement shows nothing.
            is_sure = (
                not is_unigram or earlier[1].any() or len(set(earlier[0])) > len(earlier[0]) / 4
            )
            if len(earlier[0]) and is_sure and all(map(np.array_equal, earlier, later)):
                parts.append(current.between(seam, overlap[0]))
                current, start, seam = following, overlap[0] - _MARGIN, overlap[0]
                end = start + _SLICE
            else:
                end += end - start
                current = encode_slice(start, end)
        parts.append(current.between(seam, end + 1))
        return Encoded(*map(np.concatenate, zip(*parts, strict=True)))

    def encode_for_store(self, texts: Sequence[str]) -> list[tuple[Encoded, np.ndarray]]:
        """Tokenises texts, each with its unknown words' bytes. Only a character CNN has any."""
        return [(encoded, np.empty(0)) for encoded in self.encode(texts)]

    def ids(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Returns only the texts' ids, which is quicker. A text that repeats is tokenised once."""
        distinct = list(dict.fromkeys(texts))
        by_text: dict[str, np.ndarray] = {}
        for group in _groups(distinct):
            if len(group[0]) > _SLICE:
                by_text[group[0]] = self._in_slices(group[0]).ids
                continue
            encodings = self._backend.encode_batch_fast(group, add_special_tokens=False)
            by_text |= {t: np.array(e.ids, np.int32) for t, e in zip(group, encodings, strict=True)}
        return [by_text[text] for text in texts]

    def normalised(self, text: str) -> str:
        normalizer = self._backend.normalizer
        return normalizer.normalize_str(text) if normalizer else text

    def as_read(self, word: str) -> str:
        """Returns the form that all spellings of a word have here: in lower case, say."""
        return "".join(self.normalised(word).split())

    def added_words(self, start: int = 0) -> dict[int, str]:
        """Returns the words that were added to the vocabulary whole, by id from `start` on."""
        tokens = sorted(self._backend.get_added_tokens_decoder().items())
        return {index: x.content for index, x in tokens if index >= start and not x.special}

    @functools.cached_property
    def _spellings(self) -> dict[int, str]:
        tokens = self._backend.get_added_tokens_decoder().items()
        return {
            index: f" {token.content}" if token.lstrip else token.content
            for index, token in tokens
            if not token.special
        }

    def spell(self, index: int) -> str:
        """Returns a token as people read it: ` the` for `Ġthe` or `▁the`. `##` stays."""
        if index not in self._spellings:
            token = self._backend.id_to_token(index) or ""
            if isinstance(self._backend.decoder, tokenizers.decoders.ByteLevel):
                token = self._backend.decoder.decode([token])
            self._spellings[index] = token.replace("▁", " ")
        return self._spellings[index]

    @functools.cached_property
    def word_rule(self) -> WordRule:
        edges = list(map(self._edges, range(self.vocab_size)))
        for index in self.specials.reserved:
            edges[index] = Edges()
        # A blank to fill may stand for any part of a word.
        edges[self.specials.mask] = Edges(may_continue=True, is_open=True)
        return WordRule.of(edges)

    def _edges(self, index: int) -> Edges:
        model, decoder, text = self._backend.model, self._backend.decoder, self.spell(index)
        if isinstance(model, tokenizers.models.WordLevel):
            return Edges()
        if prefix := getattr(model, "continuing_subword_prefix", None):
            is_subword = text.startswith(prefix) and text != prefix
            return Edges(is_subword and not UNSPACED.match(text, len(prefix)), is_open=True)
        if "\ufffd" not in text or not isinstance(decoder, tokenizers.decoders.ByteLevel):
            return edges_of(text)
        # The token holds part of a character. Bytes on either side of it show which part.
        token = self._backend.id_to_token(index) or ""
        completed = decoder.decode([token + MOST_LATER_BYTES * _LATER_BYTE]).rstrip("\ufffd")
        if decoder.decode([_FIRST_BYTE + token]).startswith("\ufffd"):
            return edges_of(completed)
        return edges_of(completed)._replace(must_continue=True, is_tail=not completed)

    def token_to_id(self, token: str) -> int | None:
        """Returns the id of a token that is spelt as in the vocabulary, if there is one."""
        return self._backend.token_to_id(token)
