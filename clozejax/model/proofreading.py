"""Finding the words of a text in whose place the model would far rather have another."""

import bisect
import collections
import dataclasses
import difflib
import itertools
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from clozejax.errors import InputError
from clozejax.model.filling import check_reads_both_sides
from clozejax.model.scoring import Scorer
from clozejax.model.word_odds import WordOdds, word_odds
from clozejax.text.prose import Syntax, sentences_in

THRESHOLD = 5.0
"""In nats. `python -m benchmarks proof` sets it."""

# A slip usually looks like what was meant, and a word that does not is more often just a choice.
# So a suggestion loses up to this many nats, as its likeness falls from the first to the second.
_UNLIKE_NATS, _ALIKE, _UNLIKE = 10.0, 0.8, 0.5
# Short words, such as `is` and `are` or `in` and `at`, are mixed up however they look. So between
# two of at most this many letters, the loss is half.
_SHORT_WORD = 4
# A rare word that has no word this much like it is a term, and not a slip.
_LEAST_SPELLING_LIKENESS = 0.75
# Among the words for a misspelt one, a tenth more likeness is worth 3 nats.
_SPELLING_NATS = 30.0
# A spelling that is less likely than this is a mere string of subwords.
_LEAST_SPELLING_LOGPROB = -20.0
# A sentence's first word may be a name, so it yields only to a look-alike that is this likely.
_OPENING_LOGPROB, _OPENING_LIKENESS = -7.0, 0.65
_LONGEST_WORD = 60
# Leaving out any word makes a text likelier, also from `very very` and `that that`.
_DOUBLING_NATS = 2.0
_WORD = re.compile(r"[^\W_]+(?:'[^\W_]+)*")


@dataclasses.dataclass(frozen=True)
class Finding:
    line: int
    column: int
    start: int
    end: int
    word: str
    suggestion: str
    """It is empty for the second of a doubled word, which should go."""
    log_odds: float
    file: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Returns the line that the command prints."""
        line = dataclasses.asdict(self)
        del line["file"]
        return {"file": self.file} | line if self.file else line


class Proofread(NamedTuple):
    """One text, with what the model makes of it."""

    name: str
    is_one_of_several: bool
    text: str
    words: Iterator[tuple[WordOdds, Finding | None]]
    """Every word in order, with its finding if it has one."""


class Change(NamedTuple):
    log_odds: float
    suggestion: str


_NONE = Change(-math.inf, "")


def _keys(text: str) -> list[str]:
    """Returns a text's words in the form that is compared: in lower case, and without `'s`."""
    plain = unicodedata.normalize("NFKC", text).casefold().replace("’", "'")
    return [word.removesuffix("'s") for word in _WORD.findall(plain)]


@dataclasses.dataclass(frozen=True)
class Usage:
    """What shows that the writer meant a word, whatever the model makes of it."""

    counts: collections.Counter[str]
    """How often the text has each word, also in its code."""
    known: set[str]

    @classmethod
    def of(cls, prose: str, known_words: Iterable[str] = ()) -> "Usage":
        known = {key for entry in known_words for key in _keys(entry)}
        return cls(collections.Counter(_keys(prose)), known)

    def is_known(self, word: str) -> bool:
        return self.known.issuperset(_keys(word))

    def count(self, word: str) -> int:
        return min((self.counts[key] for key in _keys(word)), default=0)

    def may_be_slip(self, word: str, meant: str) -> bool:
        """A rare word that recurs is a term, unless the text has the other spelling more often."""
        return self.count(word) < 2 or self.count(meant) > self.count(word)


def _may_be_wrong(word: WordOdds, usage: Usage) -> bool:
    """Rules out code, numbers, marks, and names, which a capital within a sentence shows."""
    text = word.word
    is_name = text[1:] != text[1:].lower() or (text[0].isupper() and not word.opens_sentence)
    is_word = text[0].isalpha() and len(text) <= _LONGEST_WORD and not re.search(r"\d", text)
    return word.is_prose and is_word and (text == "I" or not is_name) and not usage.is_known(text)


def _likeness(word: str, other: str) -> float:
    """Returns the share of letters that match. One more at the end, as in `an`, is always alike."""
    word, other = word.lower(), other.lower()
    share = difflib.SequenceMatcher(None, word, other).ratio()
    return max(share, _ALIKE) if word == other[:-1] or other == word[:-1] else share


def _rivals(word: WordOdds) -> Iterator[tuple[str, float, float]]:
    """Yields the likelier words for its place, each with its log-probability and its likeness."""
    spellings = {x: y for x, y in word.spellings.items() if y > _LEAST_SPELLING_LOGPROB}
    for other, logprob in (word.others | spellings).items():
        if logprob < word.logprob:
            continue
        likeness = _likeness(word.word, other)
        least = _ALIKE if word.is_rare else _OPENING_LIKENESS
        if not word.has_opening_capital or (likeness >= least and logprob >= _OPENING_LOGPROB):
            yield other, logprob, likeness


def _best_word(word: WordOdds) -> Change:
    best = _NONE
    for other, logprob, likeness in _rivals(word):
        loss = _UNLIKE_NATS * min(max((_ALIKE - likeness) / (_ALIKE - _UNLIKE), 0), 1)
        if max(len(word.word), len(other)) <= _SHORT_WORD:
            loss /= 2
        best = max(best, Change(logprob - word.logprob - loss, other))
    return best


def _best_spelling(word: WordOdds, usage: Usage) -> Change:
    ranked = [
        (logprob + _SPELLING_NATS * likeness, Change(logprob - word.logprob, other))
        for other, logprob, likeness in _rivals(word)
        if likeness >= _LEAST_SPELLING_LIKENESS and usage.may_be_slip(word.word, other)
    ]
    return max(ranked)[1] if ranked else _NONE


def _best_change(word: WordOdds, usage: Usage) -> Change:
    is_name = word.word[0].isupper() and word.word != "I"  # As in Bora Bora.
    if word.log_odds_without is not None and not (is_name or usage.is_known(word.word)):
        return Change(word.log_odds_without - _DOUBLING_NATS, "")
    if not _may_be_wrong(word, usage):
        return _NONE
    if not word.is_rare:
        return _best_word(word)
    change = _best_spelling(word, usage)
    if change is _NONE and word.is_unknown and usage.count(word.word) < 2:
        return _best_word(word)
    return change


def judge(
    prose: str,
    words: Iterable[WordOdds],
    threshold: float,
    is_uncased: bool,
    usage: Usage,
    file: str | None = None,
) -> Iterator[tuple[WordOdds, Finding | None]]:
    lines = [int(prose.startswith("\ufeff")), *(x.end() for x in re.finditer("\r\n?|\n", prose))]
    judged = ((word, *_best_change(word, usage)) for word in words)
    padded = itertools.chain([(None, *_NONE)], judged, [(None, *_NONE)])
    for (before, current), (_, after) in itertools.pairwise(itertools.pairwise(padded)):
        word, log_odds, suggestion = current
        assert word is not None
        # A mistake also makes its neighbours unlikely. A misspelling is one in its own right.
        if log_odds < threshold or (log_odds < max(before[1], after[1]) and not word.is_rare):
            yield word, None
            continue
        if is_uncased and (suggestion == "i" or word.has_opening_capital):
            suggestion = suggestion.capitalize()
        line = bisect.bisect_right(lines, word.start)
        place = line, word.start - lines[line - 1] + 1, word.start, word.end
        yield word, Finding(*place, prose[word.start : word.end], suggestion, log_odds, file)


def proofread(
    scorer: Scorer,
    prose: str,
    threshold: float | None,
    syntax: Syntax,
    known_words: Iterable[str],
    file: str | None = None,
) -> Iterator[tuple[WordOdds, Finding | None]]:
    """Yields every word in order, with its finding if it has one."""
    check_reads_both_sides(scorer.objective)
    threshold = THRESHOLD if threshold is None else threshold
    if not 0 <= threshold < math.inf:
        raise InputError(f"The threshold is in nats, and must be 0 or more, not {threshold}.")
    upper, lower = (ids.tolist() for ids in scorer.tokenizer.ids(["The", "the"]))
    sentences, usage = sentences_in(prose, syntax), Usage.of(prose, known_words)
    words = word_odds(
        scorer, sentences, lambda x: -x.logprob >= threshold and _may_be_wrong(x, usage)
    )
    return judge(prose, words, threshold, upper == lower, usage, file)
