"""What a model makes of each word of some prose, and of the words that might replace it."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from clozejax.model.filling import log_distributions
from clozejax.model.results import Score
from clozejax.model.scoring import Scorer
from clozejax.text.misspellings import alphabet_of, likely_spellings
from clozejax.text.prose import ProseSentence
from clozejax.text.tokenizer import Encoded, Tokenizer
from clozejax.text.words import align_tokens_to_words

_SENTENCES_AT_ONCE = 1024
# A word is compared with the likeliest tokens. A rare one is also compared with the likeliest
# of those that have this share of their letters in common with it.
_LIKELIEST, _LOOK_ALIKES, _SHARED_LETTERS = 24, 200, 0.7
# In tokens on each side: what the model reads of a changed sentence, and what it scores round a
# doubled word.
_CONTEXT, _NEIGHBOURS = 24, 2


@dataclasses.dataclass
class WordOdds:
    """A word, with what the model makes of it."""

    start: int
    end: int
    word: str
    opens_sentence: bool
    is_prose: bool
    is_rare: bool
    """The vocabulary does not have it as one token."""
    logprob: float
    others: dict[str, float]
    """The whole words that might stand in its place, with their log-probabilities."""
    spellings: dict[str, float] = dataclasses.field(default_factory=dict)
    """The same for words of several tokens that are one letter away."""
    log_odds_without: float | None = None
    """If it repeats the word before it, how much likelier the text is without it."""
    is_unknown: bool = False
    """The tokenizer cannot spell it at all."""

    @property
    def has_opening_capital(self) -> bool:
        return self.opens_sentence and self.word[0].isupper()


class _Placed(NamedTuple):
    """A word with its sentence, and the positions of its tokens there."""

    word: WordOdds
    score: Score
    positions: range

    @property
    def first_token(self) -> str:
        return self.score.tokens[self.positions.start]

    def replaced(self, ids: Sequence[int] | np.ndarray, context: int) -> tuple[np.ndarray, range]:
        """Returns the ids round the word with these in its place, and their positions."""
        before = self.score.ids[: self.positions.start][-context:]
        after = self.score.ids[self.positions.stop :][:context]
        changed = np.concatenate([before, np.array(ids, before.dtype), after])
        return changed, range(len(before), len(before) + len(ids))


def _whole_words(tokens: Sequence[str], logprobs: Sequence[float], like: str) -> dict[str, float]:
    """Returns the tokens that begin a word where `like` does, apart from that one."""
    return {
        token.strip(): logprob
        for token, logprob in zip(tokens, logprobs, strict=True)
        if token != like and token[:1].isspace() == like[:1].isspace() and token.strip().isalpha()
    }


def _words(sentence: ProseSentence, score: Score) -> Iterator[_Placed]:
    spans, owners = align_tokens_to_words(score.text, score.tokens, score.offsets, True)
    tokens_of: dict[int, list[int]] = {}
    for position, owner in enumerate(owners.tolist()):
        tokens_of.setdefault(owner, []).append(position)
    opens = True
    for index, (start, end) in enumerate(spans):
        if not (indices := tokens_of.get(index)):
            continue
        positions, word = range(indices[0], indices[-1] + 1), score.text[start:end]
        tokens, logprobs, _ = score.alternatives[indices[0]]
        is_unknown = any(score.alternatives[at][2] for at in positions)
        odds = WordOdds(
            start=int(sentence.starts[start]),
            end=int(sentence.ends[end - 1]),
            word=word,
            opens_sentence=opens,
            is_prose=bool(sentence.is_prose[start:end].all()),
            is_rare=len(positions) > 1 or is_unknown,
            is_unknown=is_unknown,
            logprob=sum(score.token_logprobs[at] for at in positions),
            others=_whole_words(tokens, logprobs, score.tokens[indices[0]])
            if len(indices) == 1
            else {},
        )
        yield _Placed(odds, score, positions)
        opens = (opens and not word[0].isalnum()) or word[-1] in '"!?'


def _letters(word: str) -> np.ndarray:
    """Counts a word's letters. They share the 32 counts, which only lets more words in."""
    codes = [ord(letter) % 32 for letter in word.strip().lower()]
    return np.bincount(np.array(codes, int), minlength=32).astype(np.uint8)


@functools.lru_cache(1)
def _letters_of_tokens(tokenizer: Tokenizer) -> np.ndarray:
    return np.stack([_letters(tokenizer.spell(index)) for index in range(tokenizer.vocab_size)])


def _rivals(tokenizer: Tokenizer, word: str, logprobs_V: np.ndarray) -> np.ndarray:
    letters_V32, word_32 = _letters_of_tokens(tokenizer), _letters(word)
    shared_V = 2 * np.minimum(letters_V32, word_32).sum(1) / (letters_V32.sum(1) + word_32.sum())
    order_V = np.argsort(-logprobs_V[: tokenizer.vocab_size])
    alike = order_V[shared_V[order_V] >= _SHARED_LETTERS]
    return np.concatenate([order_V[:_LIKELIEST], alike[:_LOOK_ALIKES]])


def _add_single_tokens(scorer: Scorer, words: Sequence[_Placed]) -> None:
    """Reads each word's sentence again, with one blank in place of its tokens."""
    tokenizer = scorer.tokenizer
    blanks = ((x, *x.replaced([tokenizer.specials.mask], len(x.score.ids))) for x in words)
    requests = ((placed, ids, positions.start) for placed, ids, positions in blanks)
    for placed, logprobs in log_distributions(scorer.runner, scorer.objective, requests):
        best = _rivals(tokenizer, placed.word.word, logprobs)
        tokens = list(map(tokenizer.spell, best.tolist()))
        placed.word.others = _whole_words(tokens, logprobs[best].tolist(), placed.first_token)


def _summed_logprobs(scorer: Scorer, spans: Sequence[tuple[np.ndarray, range]]) -> list[float]:
    """Takes texts as ids, each with the positions to score."""
    word_starts = scorer.tokenizer.word_rule.word_starts
    texts = [Encoded(ids, word_starts(ids), np.zeros((len(ids), 2), int)) for ids, _ in spans]
    return [float(x.sum()) for x in scorer.logprobs(texts, [scored for _, scored in spans])]


def _add_spellings(scorer: Scorer, words: Sequence[_Placed], alphabet: set[str]) -> None:
    candidates = [
        (placed, spelling, ids)
        for placed in words
        for spelling, ids in likely_spellings(
            scorer.tokenizer, placed.word.word, alphabet, placed.first_token[:1].isspace()
        ).items()
    ]
    spans = [placed.replaced(ids, _CONTEXT) for placed, _, ids in candidates]
    for (placed, spelling, _), logprob in zip(
        candidates, _summed_logprobs(scorer, spans), strict=True
    ):
        placed.word.spellings[spelling] = logprob


def _doubled(words: Sequence[_Placed]) -> Iterator[_Placed]:
    """Yields the second of two equal words. Several such pairs in a row are one mistake."""
    last_pair = -math.inf
    for at, (first, second) in enumerate(itertools.pairwise(words)):
        if first.score is second.score and first.word.word.lower() == second.word.word.lower():
            is_prose = first.word.is_prose and second.word.is_prose
            if is_prose and first.word.word[0].isalpha() and at > last_pair + 2:
                yield second
            last_pair = at


def _add_doubled(scorer: Scorer, words: Sequence[_Placed]) -> None:
    """Scores a doubled word, its twin and their neighbours, and then the same without it."""
    doubled = list(_doubled(words))
    spans = []
    for placed in doubled:
        written = placed.score.ids[placed.positions]
        for ids, at in (placed.replaced(x, _CONTEXT) for x in (written, written[:0])):
            start = max(at.start - len(written) - _NEIGHBOURS, 0)
            spans.append((ids, range(start, at.stop + _NEIGHBOURS)))
    logprobs = _summed_logprobs(scorer, spans)
    for placed, twice, once in zip(doubled, logprobs[::2], logprobs[1::2], strict=True):
        placed.word.log_odds_without = once - twice


def word_odds(
    scorer: Scorer, prose: Iterable[ProseSentence], is_doubted: Callable[[WordOdds], bool]
) -> Iterator[WordOdds]:
    """Yields every word. A doubled word gets a second look, and so does a doubted rare one."""
    waiting = iter(prose)
    while sentences := list(itertools.islice(waiting, _SENTENCES_AT_ONCE)):
        texts = [sentence.text for sentence in sentences]
        scores = scorer.score(texts, alternatives=_LIKELIEST)
        words = [x for pair in zip(sentences, scores, strict=True) for x in _words(*pair)]
        doubted = [x for x in words if x.word.is_rare and is_doubted(x.word)]
        _add_single_tokens(scorer, doubted)
        _add_spellings(scorer, doubted, alphabet_of("".join(texts)))
        _add_doubled(scorer, words)
        yield from (placed.word for placed in words)
