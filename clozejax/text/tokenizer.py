"""A subword tokenizer for which every input is text: `<s>` in a sentence is three characters."""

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
from clozejax.text.template import Specials, Template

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


@dataclasses.dataclass(frozen=True)
class Encoded:
    """The pieces of one text, without special tokens."""

    ids: np.ndarray
    word_starts: np.ndarray
    offsets: np.ndarray
    """[pieces, 2]: each piece's first character in the text, and the one after its last."""

    def __len__(self) -> int:
        return len(self.ids)

    def between(self, start: int, end: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The fields of the pieces that begin in a span of the text."""
        span = slice(*np.searchsorted(self.offsets[:, 0], [start, end]))
        return self.ids[span], self.word_starts[span], self.offsets[span]


def _arrays(encoding: tokenizers.Encoding) -> Encoded:
    words = np.array(encoding.word_ids, np.int64)
    word_starts = np.ones(len(words), bool)
    word_starts[1:] = words[1:] != words[:-1]
    offsets = np.array(encoding.offsets, np.int64).reshape(-1, 2)
    return Encoded(np.array(encoding.ids, np.int32), word_starts, offsets)


def _groups(texts: Sequence[str]) -> Iterator[list[str]]:
    """Runs of texts to tokenise at once. One that is longer than a slice stands alone."""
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
    def __init__(self, definition: str, roles: Mapping[str, str] | None = None) -> None:
        """`definition` is the text of a `tokenizer.json`. Missing special tokens are appended."""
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
        self.specials = Specials(**ids, reserved=tuple(sorted(reserved)))
        self.vocab_size: int = max(backend.get_vocab().values()) + 1

        backend.encode_special_tokens = True
        backend.post_processor = None
        # Some models also hold the special tokens as ordinary pieces. Parting a name after its
        # first character keeps text from ever becoming one.
        starts = [f"{re.escape(name[0])}(?={re.escape(name[1:])})" for name in reserved.values()]
        part = pre_tokenizers.Split(tokenizers.Regex("|".join(starts)), "merged_with_previous")
        steps = [backend.pre_tokenizer, part] if backend.pre_tokenizer else [part]
        if not isinstance(
            backend.pre_tokenizer, pre_tokenizers.ByteLevel | pre_tokenizers.BertPreTokenizer
        ):
            backend.pre_tokenizer = pre_tokenizers.Sequence(steps)
        self._backend = backend

    @property
    def pre_tokenizer(self) -> Any:
        """The definition's, with the step that keeps text from becoming a special token."""
        return self._backend.pre_tokenizer

    @functools.cached_property
    def markers(self) -> tuple[str, ...]:
        """The added tokens, such as `[E1]`, that are found even within a word of the text."""
        added = self._backend.get_added_tokens_decoder().values()
        found = (token.content for token in added if not (token.special or token.single_word))
        return tuple(token for token in found if token.strip() and not token.isalnum())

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
        """The pieces that the whole text would give, without the memory that it would take.

        Slices overlap, and are joined where both give the same pieces, well away from their ends.
        Where they do not, as within one huge word, the earlier slice grows until they do.
        """

        def pieces(start: int, end: int) -> Encoded:
            found = _arrays(self._backend.encode(text[start:end], add_special_tokens=False))
            return dataclasses.replace(found, offsets=found.offsets + start)

        parts, start, seam, end = [], 0, 0, _SLICE
        current = pieces(start, end)
        is_unigram = isinstance(self._backend.model, tokenizers.models.Unigram)
        while end < len(text):
            zone = end - 2 * _MARGIN, end - _MARGIN
            following = pieces(zone[0] - _MARGIN, zone[0] - _MARGIN + _SLICE)
            ours, theirs = current.between(*zone), following.between(*zone)
            # Unigram cuts a word from both ends, so in a run that repeats, agreement shows nothing.
            is_sure = not is_unigram or ours[1].any() or len(set(ours[0])) > len(ours[0]) / 4
            if len(ours[0]) and is_sure and all(map(np.array_equal, ours, theirs)):
                parts.append(current.between(seam, zone[0]))
                current, start, seam = following, zone[0] - _MARGIN, zone[0]
                end = start + _SLICE
            else:
                end += end - start
                current = pieces(start, end)
        parts.append(current.between(seam, end + 1))
        return Encoded(*map(np.concatenate, zip(*parts, strict=True)))

    def encode_for_store(self, texts: Sequence[str]) -> list[tuple[Encoded, np.ndarray]]:
        """Also the bytes of each text's unknown words, which only a character CNN keeps."""
        return [(encoded, np.empty(0)) for encoded in self.encode(texts)]

    def ids(self, texts: Sequence[str]) -> list[np.ndarray]:
        """The pieces alone, which is quicker. A text that repeats is tokenised once."""
        distinct = list(dict.fromkeys(texts))
        found: dict[str, np.ndarray] = {}
        for group in _groups(distinct):
            if len(group[0]) > _SLICE:
                found[group[0]] = self._in_slices(group[0]).ids
                continue
            encodings = self._backend.encode_batch_fast(group, add_special_tokens=False)
            found |= {t: np.array(e.ids, np.int32) for t, e in zip(group, encodings, strict=True)}
        return [found[text] for text in texts]

    def normalised(self, text: str) -> str:
        normalizer = self._backend.normalizer
        return normalizer.normalize_str(text) if normalizer else text

    def as_read(self, word: str) -> str:
        """A word in the one form that all its spellings have here: in lower case, say."""
        return "".join(self.normalised(word).split())

    def added_words(self, start: int = 0) -> dict[int, str]:
        """Those that were added to the vocabulary whole, by their ids from `start` on."""
        tokens = sorted(self._backend.get_added_tokens_decoder().items())
        return {at: x.content for at, x in tokens if at >= start and not x.special}

    @functools.cached_property
    def _spellings(self) -> dict[int, str]:
        tokens = self._backend.get_added_tokens_decoder().items()
        return {at: " " * x.lstrip + x.content for at, x in tokens if not x.special}

    def spell(self, index: int) -> str:
        """A piece as people read it: ` the` for `Ġthe` or `▁the`. WordPiece keeps its `##`."""
        if index not in self._spellings:
            piece = self._backend.id_to_token(index) or ""
            if isinstance(self._backend.decoder, tokenizers.decoders.ByteLevel):
                piece = self._backend.decoder.decode([piece])
            self._spellings[index] = piece.replace("▁", " ")
        return self._spellings[index]

    def piece_id(self, piece: str) -> int | None:
        """The id of a piece spelt as in the vocabulary."""
        return self._backend.token_to_id(piece)
