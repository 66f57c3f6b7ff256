"""Splits raw text into words, the way that a model's training data was split.

The rules go into every saved model and export, so they hold no word of that data.
"""

import collections
import dataclasses
import functools
import hashlib
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tokenizers import Regex, pre_tokenizers

from clozejax.text.scripts import script_of
from clozejax.text.words import Sentence

_HAN_APART = pre_tokenizers.Split(Regex(r"\p{Han}"), "isolated")
_AT_PUNCTUATION = pre_tokenizers.Sequence([pre_tokenizers.BertPreTokenizer(), _HAN_APART])
# A clitic; the word before n't; initials; a title; a number; a word; a dash or dots; any other.
_TREEBANK_WORD = (
    r"(?i)(?<=\w)(n['’]t|['’](s|re|ve|ll|d|m))\b|\w+?(?=n['’]t\b)|(\p{L}\.){2,}|(mrs?|ms|dr|prof)\."
    r"|\d+([.,:]\d+)+|\w+(['’](?!(s|re|ve|ll|d|m)\b)\w+)*|-{2,}|\.{2,}|\S"
)
_AS_IN_TREEBANKS = pre_tokenizers.Sequence(
    [pre_tokenizers.Split(Regex(_TREEBANK_WORD), "removed", invert=True), _HAN_APART]
)
_CLITIC = re.compile(r"(?:n['’]t|['’](?:s|re|ve|ll|d|m))\b", re.IGNORECASE)
# Python takes these four control characters for white space, and Unicode does not.
_UNSPACED = re.compile(r"[\S\x1c-\x1f]+")
_MOST_KEPT = 200
# Numbers, addresses and long names. A hash would let someone confirm a guess at one of these.
_IDENTIFYING = re.compile(r"[\d@/\\:=_]|.{21}")
_LETTERS_OR_DIGITS = re.compile(r"[^\W_]+")
_WORD_CHARACTER = re.compile(r"\w")


def as_in_treebanks(text: str) -> Sentence:
    """Splits a text into words as the Penn Treebank does: `do n't`."""
    return Sentence(text, [span for _, span in _AS_IN_TREEBANKS.pre_tokenize_str(text)])


@functools.cache
def _character_class(character: str) -> str:
    """Returns `a` for a letter or an accent, `0` for a digit, and any other character itself."""
    return {"L": "a", "M": "a", "N": "0"}.get(unicodedata.category(character)[0], character)


def _punctuation_shapes(text: str) -> Iterator[tuple[int, str]]:
    """Yields the start and shape of each run of punctuation with its neighbours: `a-0`, `#a`."""
    kinds = "".join(map(_character_class, text)).replace("’", "'")
    for match in re.finditer(r"[^a0\s]+", kinds):
        start, end = match.span()
        before, after = kinds[start - 1 : start].strip(), kinds[end : end + 1].strip()
        if before:
            yield start - 1, before + (match[0] + after if after else match[0][0])
        elif after:
            yield end - 1, match[0][-1] + after


def _pattern(word: str) -> str:
    """Returns a word's punctuation, with `0` for a number and `a` for any other run: `a.a@a.a`."""
    return _LETTERS_OR_DIGITS.sub(lambda run: "0" if run[0].isdecimal() else "a", word)


def hash_word(word: str) -> str:
    """Returns a word's length and 32 bits of hash, which tell it apart but do not spell it."""
    digest = hashlib.blake2b(word.encode("utf-8", "surrogatepass"), digest_size=4)
    return f"{len(word)}:{digest.hexdigest()}"


@dataclasses.dataclass(frozen=True)
class WordSplitter:
    """Rules for splitting text. By default it splits at spaces, punctuation and Han characters."""

    joined: tuple[str, ...] = ()
    """The shapes of punctuation that stays in its word: `a-a`, `0,0`, `#a`."""
    hashes: tuple[str, ...] = ()
    """The hashes of other words that hold punctuation, such as `Mr.` and `--`."""
    patterns: tuple[str, ...] = ()
    """The patterns of addresses and numbers that are one word: `a.a@a.a`, `0-0-0`."""
    clitics: bool = False
    """Whether `'s` and `n't` are words."""
    apart: tuple[str, ...] = ()
    """The scripts in which each character is a word."""

    def sentence(self, text: str, markers: Sequence[str] = ()) -> Sentence:
        """Splits a text. Each of the `markers` that a model's author added is one word."""
        spans = [span for _, span in _AT_PUNCTUATION.pre_tokenize_str(text)]
        cuts = {edge for span in spans for edge in span}
        for start, end in self._unbroken_spans(text):
            cuts -= set(range(start + 1, end))
        if self.clitics:
            for match in _CLITIC.finditer(text):
                if text[match.start() - 1 : match.start()].isalnum():
                    cuts -= set(range(*match.span()))
                    cuts.add(match.start())
        if self.apart:
            for offset, character in enumerate(text):
                if script_of(character) in self.apart:
                    cuts |= {offset, offset + 1}
        for marker in sorted(filter(text.__contains__, markers), key=len):
            for match in re.finditer(re.escape(marker), text):
                cuts = (cuts - set(range(*match.span()))) | set(match.span())
        words: list[tuple[int, int]] = []
        for match in _UNSPACED.finditer(text):
            inner = (offset for offset in range(match.start() + 1, match.end()) if offset in cuts)
            words += itertools.pairwise([match.start(), *inner, match.end()])
        return Sentence(text, words)

    def _unbroken_spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Yields the spans that hold punctuation, but that the rules keep in one word."""
        if self.joined:
            for start, shape in _punctuation_shapes(text):
                if shape in self.joined:
                    yield start, start + len(shape)
        if self.hashes:
            yield from self._hashed_words(text)
        if self.patterns:
            yield from (match.span() for match in self._patterned.finditer(text))

    @functools.cached_property
    def _hashes_by_length(self) -> dict[int, set[str]]:
        """The hashes grouped by their words' lengths, longest first."""
        by_length = collections.defaultdict(set)
        for hashed in self.hashes:
            by_length[int(hashed.partition(":")[0])].add(hashed)
        return dict(sorted(by_length.items(), reverse=True))

    def _hashed_words(self, text: str) -> Iterator[tuple[int, int]]:
        """Finds the hashed words from the left, longest first. None begins or ends in a word."""

        def is_in_word(offset: int) -> bool:
            return offset >= 0 and _WORD_CHARACTER.match(text, offset) is not None

        for run in _UNSPACED.finditer(text):
            done = run.end() if run[0].isalnum() else run.start()
            for start in range(done, run.end()):
                if start < done or (text[start].isalnum() and is_in_word(start - 1)):
                    continue
                for length, hashes in self._hashes_by_length.items():
                    end = start + length
                    if end > run.end() or (text[end - 1].isalnum() and is_in_word(end)):
                        continue
                    if hash_word(text[start:end]) in hashes:
                        yield start, end
                        done = end
                        break

    @functools.cached_property
    def _patterned(self) -> re.Pattern[str]:
        def expression(pattern: str) -> str:
            runs = {"a": r"(?<![^\W_])[^\W_]++", "0": r"(?<![^\W_])\d++(?![^\W_])"}
            return "".join(runs.get(mark) or re.escape(mark) for mark in pattern)

        return re.compile("|".join(map(expression, sorted(self.patterns, key=len, reverse=True))))

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "WordSplitter":
        fields: Any = {k: tuple(x) if isinstance(x, list) else x for k, x in values.items()}
        return cls(**fields)

    @classmethod
    def learnt_from(cls, sentences: Sequence[Sequence[str]]) -> "WordSplitter":
        """Learns the rules from sentences that are already split into words.

        A rule holds if the words show it often enough, compared with how often they show its
        opposite.
        """
        words = collections.Counter(word for words in sentences for word in words if word.strip())
        # Clitics are words if they stand alone more often than they end another word.
        balance = 0
        for word, count in words.items():
            if match := _CLITIC.search(word):
                balance += count if match.start() == 0 else -count
        clitics = balance > 0
        if clitics:
            words = collections.Counter({w: n for w, n in words.items() if not _CLITIC.match(w)})
        rules = cls(
            _joining_shapes(sentences, words),
            clitics=clitics,
            apart=_scripts_split_by_character(sentences, words),
        )

        marked = [word for word, _ in words.most_common() if not word.isalnum()]
        marked = [word for word in marked if word.split() == [word]]
        plain = [word for word in marked if not _IDENTIFYING.search(word)]
        patterns = collections.Counter[str]()
        examples: dict[str, str] = {}
        for word in filter(_IDENTIFYING.search, marked):
            patterns[_pattern(word)] += words[word]
            examples.setdefault(_pattern(word), word)

        text = "\n".join(f" {' '.join(words)} " for words in sentences)
        whole = rules._forms_kept_whole({word: (word, words[word]) for word in plain}, text, str)
        counted = {pattern: (examples[pattern], count) for pattern, count in patterns.most_common()}
        return dataclasses.replace(
            rules,
            hashes=tuple(sorted(map(hash_word, whole))),
            patterns=tuple(sorted(rules._forms_kept_whole(counted, _pattern(text), _pattern))),
        )

    def _forms_kept_whole(
        self, counted: Mapping[str, tuple[str, int]], text: str, form: Callable[[str], str]
    ) -> Iterator[str]:
        """Finds the forms that these rules would split, but that are more often one word.

        `counted` has a word and a count for each form, and `text` is in that `form`.
        """
        split = ((key, self.sentence(word).words, n) for key, (word, n) in counted.items() if n > 1)
        for key, parts, count in itertools.islice((x for x in split if len(x[1]) > 1), _MOST_KEPT):
            if count > text.count(form(f" {' '.join(parts)} ")):
                yield key


DEFAULT_SPLITTER = WordSplitter(
    apart=("HIRAGANA", "KATAKANA", "HALFWIDTH", "THAI", "LAO", "KHMER", "MYANMAR")
)
"""The rules for text that nobody has split: scripts without spaces go by character."""


def _joining_shapes(
    sentences: Sequence[Sequence[str]], words: collections.Counter[str]
) -> tuple[str, ...]:
    """Returns the shapes of punctuation that these sentences mostly keep inside a word."""
    inside: collections.Counter[str] = collections.Counter()
    alone: collections.Counter[str] = collections.Counter()
    for word, count in words.items():
        for _, shape in _punctuation_shapes(word):
            inside[shape] += count
    for sentence in sentences:
        for before, word, after in zip(
            [" ", *sentence], sentence, [*sentence[1:], " "], strict=False
        ):
            if word and _character_class(word[0]) not in "a0":
                left, right = (_character_class(side or " ") for side in (before[-1:], after[:1]))
                word = word.replace("’", "'")
                alone.update([left + word + right, left + word, word + right])

    def holds(shape: str) -> bool:
        weight = 0.5
        if shape[1] in ".,:":
            # A lone comma or stop had a space after it. That says much of `a.`, little of `a.a`.
            weight = 2 if len(shape) == 2 else 0.02
        return inside[shape] > weight * alone[shape]

    return tuple(sorted(filter(holds, (shape for shape, _ in inside.most_common(_MOST_KEPT)))))


def _scripts_split_by_character(
    sentences: Sequence[Sequence[str]], words: collections.Counter[str]
) -> tuple[str, ...]:
    """Returns the scripts whose neighbouring characters are nearly always separate words."""
    votes: collections.Counter[str] = collections.Counter()
    for a, b in (pair for sentence in sentences for pair in itertools.pairwise(sentence)):
        if len(a) == len(b) == 1 and _character_class(a) in "a0" and script_of(a) == script_of(b):
            votes[script_of(a)] += 1
    for word, count in words.items():
        for a, b in itertools.pairwise(map(script_of, word)):
            if a == b:
                votes[a] -= 20 * count
    return tuple(sorted(script for script in +votes if script))
