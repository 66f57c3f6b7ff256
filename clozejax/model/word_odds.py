"""What a model makes of each word of some prose, and of the words that might replace it."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from clozejax.model.filling import log_distributions
from clozejax.model.results import Score
from clozejax.model.scoring import Scorer
from clozejax.text.prose import ProseSentence
from clozejax.text.tokenizer import Tokenizer
from clozejax.text.words import align_tokens_to_words

_SENTENCES_AT_ONCE = 1024
# A word is compared with the likeliest tokens. A rare one is also compared with the likeliest
# of those that have this share of their letters in common with it.
_LIKELIEST, _LOOK_ALIKES, _SHARED_LETTERS = 24, 200, 0.7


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

    @property
    def has_opening_capital(self) -> bool:
        return self.opens_sentence and self.word[0].isupper()


def _whole_words(tokens: Sequence[str], logprobs: Sequence[float], like: str) -> dict[str, float]:
    """Returns the tokens that begin a word where `like` does, apart from that one."""
    return {
        token.strip(): logprob
        for token, logprob in zip(tokens, logprobs, strict=True)
        if token != like and token[:1].isspace() == like[:1].isspace() and token.strip().isalpha()
    }


def _words(sentence: ProseSentence, score: Score) -> Iterator[tuple[WordOdds, range]]:
    """Yields each word with the positions of its tokens."""
    spans, owners = align_tokens_to_words(score.text, score.tokens, score.offsets, True)
    tokens_of: dict[int, list[int]] = {}
    for position, owner in enumerate(owners.tolist()):
        tokens_of.setdefault(owner, []).append(position)
    opens = True
    for index, (start, end) in enumerate(spans):
        if not (indices := tokens_of.get(index)):
            continue
        positions, word = range(indices[0], indices[-1] + 1), score.text[start:end]
        tokens, logprobs, is_unknown = score.alternatives[indices[0]]
        odds = WordOdds(
            start=int(sentence.starts[start]),
            end=int(sentence.ends[end - 1]),
            word=word,
            opens_sentence=opens,
            is_prose=bool(sentence.is_prose[start:end].all()),
            is_rare=len(positions) > 1 or is_unknown,
            logprob=sum(score.token_logprobs[at] for at in positions),
            others=_whole_words(tokens, logprobs, score.tokens[indices[0]])
            if len(indices) == 1
            else {},
        )
        yield odds, positions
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


def word_odds(
    scorer: Scorer, prose: Iterable[ProseSentence], is_doubted: Callable[[WordOdds], bool]
) -> Iterator[WordOdds]:
    """A rare word that is doubted gets a second look, with one blank in place of its tokens."""
    tokenizer, waiting = scorer.tokenizer, iter(prose)
    while sentences := list(itertools.islice(waiting, _SENTENCES_AT_ONCE)):
        texts = [sentence.text for sentence in sentences]
        scores, words, doubted_words = scorer.score(texts, alternatives=_LIKELIEST), [], []
        for sentence, score in zip(sentences, scores, strict=True):
            for word, positions in _words(sentence, score):
                words.append(word)
                if word.is_rare and is_doubted(word):
                    doubted_words.append(
                        (word, score.tokens[positions.start], score.ids, positions)
                    )
        mask = [tokenizer.specials.mask]
        blanked = (
            ((word, like), np.concatenate([ids[: at.start], mask, ids[at.stop :]]), at.start)
            for word, like, ids, at in doubted_words
        )
        for (word, like), logprobs in log_distributions(scorer.runner, scorer.objective, blanked):
            best = _rivals(tokenizer, word.word, logprobs)
            tokens = list(map(tokenizer.spell, best.tolist()))
            word.others = _whole_words(tokens, logprobs[best].tolist(), like)
        yield from words
