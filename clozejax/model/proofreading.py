"""Finding the words of a text in whose place the model would far rather have another."""

import bisect
import dataclasses
import difflib
import itertools
import math
import re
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
_UNLIKE_NATS, _ALIKE, _UNLIKE = 5.0, 0.8, 0.5
# Among the words for a misspelt one, a tenth more likeness is worth 3 nats.
_SPELLING_NATS = 30.0
# A correct word of several tokens is unlikely just for being rare, once the model cannot see its
# later tokens. With this allowance, edited text has as few false alarms as when the model can.
_RARITY_NATS = 5.0
# A sentence's first word may be a name, so it yields only to a look-alike that is this likely.
_OPENING_LOGPROB, _OPENING_LIKENESS = -7.0, 0.65
_LONGEST_WORD = 60


@dataclasses.dataclass(frozen=True)
class Finding:
    line: int
    column: int
    start: int
    end: int
    word: str
    suggestion: str
    log_odds: float
    file: str | None = None
    """The file that it is in, where several were read."""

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


def _may_be_wrong(word: WordOdds) -> bool:
    """Rules out code, numbers, marks, and names, which a capital within a sentence shows."""
    text = word.word
    is_name = text[1:] != text[1:].lower() or (text[0].isupper() and not word.opens_sentence)
    is_word = text[0].isalpha() and len(text) <= _LONGEST_WORD and not re.search(r"\d", text)
    return word.is_prose and is_word and (text == "I" or not is_name)


def _likeness(word: str, other: str) -> float:
    """Returns the share of letters that match. One more at the end, as in `an`, is always alike."""
    word, other = word.lower(), other.lower()
    share = difflib.SequenceMatcher(None, word, other).ratio()
    return max(share, _ALIKE) if word == other[:-1] or other == word[:-1] else share


def _suggestion(word: WordOdds, within_word: bool) -> tuple[float, str]:
    """Returns the log-odds of the best word for its place, and that word."""
    options, allowance = [], _RARITY_NATS if within_word and word.is_rare else 0.0
    for other, logprob in word.others.items():
        if logprob < word.logprob:
            continue
        likeness = _likeness(word.word, other)
        least = _ALIKE if word.is_rare else _OPENING_LIKENESS
        if word.has_opening_capital and (likeness < least or logprob < _OPENING_LOGPROB):
            continue
        unlike = min(max((_ALIKE - likeness) / (_ALIKE - _UNLIKE), 0), 1)
        log_odds = logprob - word.logprob - _UNLIKE_NATS * unlike - allowance
        rank = logprob + _SPELLING_NATS * max(likeness, 0.6) if word.is_rare else log_odds
        options.append((rank, log_odds, other))
    return max(options)[1:] if options else (-math.inf, "")


def judge(
    prose: str,
    words: Iterable[WordOdds],
    threshold: float,
    is_uncased: bool,
    file: str | None = None,
    within_word: bool = False,
) -> Iterator[tuple[WordOdds, Finding | None]]:
    lines = [int(prose.startswith("\ufeff")), *(x.end() for x in re.finditer("\r\n?|\n", prose))]
    nothing = (-math.inf, "")
    judged = (
        (word, *(_suggestion(word, within_word) if _may_be_wrong(word) else nothing))
        for word in words
    )
    padded = itertools.chain([(None, *nothing)], judged, [(None, *nothing)])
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
    name: str = "",
    is_one_of_several: bool = False,
) -> Proofread:
    check_reads_both_sides(scorer.objective)
    threshold = THRESHOLD if threshold is None else threshold
    if not 0 <= threshold < math.inf:
        raise InputError(f"The threshold is in nats, and must be 0 or more, not {threshold}.")
    upper, lower = (ids.tolist() for ids in scorer.tokenizer.ids(["The", "the"]))
    sentences = sentences_in(prose, syntax)
    words = word_odds(scorer, sentences, lambda x: -x.logprob >= threshold and _may_be_wrong(x))
    file, within_word = name if is_one_of_several else None, scorer.conditioning == "within-word"
    judged = judge(prose, words, threshold, upper == lower, file, within_word)
    return Proofread(name, is_one_of_several, prose, judged)
