"""Pseudo-log-likelihood: the log-probability of each token, given the others."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from clozejax.devices.replicas import Program
from clozejax.errors import InputError
from clozejax.layers.architecture import Batch, Params
from clozejax.layers.basic import gather
from clozejax.layers.cross_entropy import over_chunks
from clozejax.model.runner import Request, Runner, View
from clozejax.objectives import Objective
from clozejax.text.spaces import collapse_spaces, original_offsets
from clozejax.text.tokenizer import Encoded, Tokenizer
from clozejax.text.unreadable import (
    encode_all,
    is_spelt_in_bytes,
    is_spelt_in_letters,
    is_unknown,
    spelling_logprob,
)
from clozejax.text.words import joined, words_with_pieces

# How many logits a device holds at once. A CPU's should stay in its cache. An accelerator waits for
# the host after each chunk, so it takes few, of 512 MiB.
_CPU_LOGITS, _ACCELERATOR_LOGITS = 2**20, 2**27


@dataclasses.dataclass(frozen=True)
class Word:
    word: str
    start: int
    end: int
    surprisal: float
    """In bits."""


class Preference(NamedTuple):
    """The likeliest pieces in a token's place."""

    tokens: list[str]
    logprobs: list[float]
    for_unknown: bool


@dataclasses.dataclass(frozen=True)
class Score:
    text: str
    tokens: list[str]
    token_logprobs: list[float]
    unknown: int
    conditioning: str
    offsets: np.ndarray = dataclasses.field(repr=False, compare=False)
    ids: np.ndarray = dataclasses.field(repr=False, compare=False)
    unknown_characters: int = dataclasses.field(repr=False)
    """How many characters its unknown tokens stand for."""
    is_spelt_out: bool = dataclasses.field(repr=False)
    """Whether most of it is read in bytes, or in the single letters of a foreign script."""
    preferred: Sequence[Preference] = dataclasses.field(default=(), repr=False)
    split_punctuation: bool = dataclasses.field(default=False, repr=False)

    @property
    def pll(self) -> float:
        return math.fsum(self.token_logprobs)

    @property
    def mean(self) -> float | None:
        """Per token. A text without tokens has none, since 0 would be the best of all."""
        return self.charged_pll / self.counted_tokens if self.tokens else None

    @property
    def per_character(self) -> float | None:
        """Unlike `mean`, it does not favour a text for being cut into many small tokens."""
        return self.charged_pll / self.characters if self.tokens else None

    @property
    def charged_pll(self) -> float:
        """What the averages divide. A text that is spelt out pays for that, as unknown words do.

        A model copies bytes and letters from their neighbours, even in a script that it lacks.
        """
        if self.is_spelt_out:
            return self.pll + spelling_logprob(collapse_spaces(self.text))
        return self.pll

    @property
    def counted_tokens(self) -> int:
        """What `mean` divides by.

        One byte or letter of a word is easy to guess from the rest. So in a text that is spelt
        out, each word counts as one token, as it would if it were unknown.
        """
        if self.is_spelt_out:
            spans, _ = words_with_pieces(self.text, self.tokens, self.offsets, False)
            return len(spans)
        return len(self.tokens)

    @property
    def characters(self) -> int:
        """How many were scored. A run of white space is one."""
        return len(collapse_spaces(self.text)) if self.tokens else 0

    @property
    def unreadable(self) -> float:
        """The share of the text that the model cannot read, from 0 to 1."""
        if not self.tokens or self.is_spelt_out:
            return 1.0
        return min(self.unknown_characters / sum(map(len, self.text.split())), 1.0)

    @property
    def words(self) -> list[Word]:
        """Each with the summed surprisal of its own pieces."""
        spans, owners = words_with_pieces(
            self.text, self.tokens, self.offsets, self.split_punctuation
        )
        bits = -np.array(self.token_logprobs) / math.log(2)
        sums = np.bincount(owners + 1, bits, len(spans) + 1)[1:]
        return [
            Word(self.text[start:end], start, end, float(total))
            for (start, end), total in zip(spans, sums, strict=True)
        ]


class Method(NamedTuple):
    """How tokens are hidden from a model that cannot predict them all in one pass."""

    within_word: bool = False
    """The later pieces of a token's word are hidden along with it."""
    passes: int | None = None
    """Every K-th token is hidden at once. Otherwise each has a pass of its own."""


def _to_word_ends(marked_BL: jax.Array, word_starts_BL: jax.Array) -> jax.Array:
    at_L = jnp.arange(marked_BL.shape[1])
    last_marked_BL = jax.lax.cummax(jnp.where(marked_BL, at_L, -1), 1)
    return last_marked_BL >= jax.lax.cummax(jnp.where(word_starts_BL, at_L, 0), 1)


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _marked_logprobs(
    objective: Objective,
    method: Method,
    prefer: int,
    logits_at_once: int,
    params: Params,
    batch: Batch,
) -> jax.Array:
    """[B, L, 1]: at each marked position, the log-probability of its token.

    The last axis goes on with the `prefer` likeliest pieces, and then their log-probabilities.
    """
    marked_BL = batch["marked"]
    rows, length = marked_BL.shape
    if objective.one_pass:
        hidden_BL = jnp.zeros_like(marked_BL)
        targets_BT = jnp.broadcast_to(jnp.arange(length), marked_BL.shape)
    else:
        hidden_BL = marked_BL
        if method.within_word:
            hidden_BL = _to_word_ends(marked_BL, batch["word_starts"])
        # An example of n tokens has ⌈n / K⌉ marked, and a row has at most one example a slot.
        most = batch["used"].shape[1] + (length // method.passes if method.passes else 0)
        targets_BT = jnp.argsort(~marked_BL, axis=1)[:, :most]
    counted_BT = gather(marked_BL, targets_BT)
    states_BTD = objective.states_at(params, batch, hidden_BL, targets_BT)
    states_BTD, output = objective.read_out(params, states_BTD)
    # As one row with the counted targets first, so that no logits are computed for the others.
    order_T = jnp.argsort(~counted_BT.ravel())
    targets: Any = [
        x.reshape(-1, *x.shape[2:])[None, order_T]
        for x in (states_BTD, gather(batch["tokens"], targets_BT), counted_BT)
    ]
    chunks = math.ceil(len(order_T) / max(logits_at_once // output.size, 1))

    def one_chunk(_: None, states_CD: jax.Array, labels_C: jax.Array, __: jax.Array) -> Any:
        all_CV = output.log_distribution(states_CD)
        text_CV = all_CV.at[:, objective.template.specials.reserved].set(-jnp.inf)
        best_CK, pieces_CK = jax.lax.top_k(text_CV, prefer)
        return None, jnp.concatenate([gather(all_CV, labels_C)[:, None], pieces_CK, best_CK], -1)

    states, labels, counted = targets
    if prefer:
        found = over_chunks(one_chunk, None, states, labels, counted, chunks)[1]
    else:
        found = output.log_probabilities(states, labels, counted, chunks)
    found_BTK = found[0, jnp.argsort(order_T)].reshape(*targets_BT.shape, -1)
    by_position_BLK = jnp.zeros((rows, length, found_BTK.shape[-1]), found_BTK.dtype)
    return by_position_BLK.at[jnp.arange(rows)[:, None], targets_BT].set(found_BTK)


def _requests(
    views: Iterable[View], firsts: Sequence[int], passes: int | None
) -> Iterator[Request]:
    """A pass over a view for each share of its tokens, from its text's first that is scored."""
    for view in views:
        skipped = max(firsts[view.text] - view.window.owned.start, 0)
        tokens, positions = view.window.owned[skipped:], view.owned[skipped:]
        stride = min(passes or len(tokens), len(tokens))
        for at in range(stride):
            yield Request((view.text, tokens[at::stride]), view.example, positions[at::stride])


class _ModelInput(NamedTuple):
    """A context and a text as the model reads them, with their white space collapsed."""

    text: str
    start: int
    """The first character that is scored."""

    def first_token(self, tokens: Encoded) -> int:
        """Gives the first token that is scored. The space before a word is that word's."""
        context = self.text[: self.start].rstrip()
        return int((tokens.offsets[:, 1] <= len(context)).sum()) if context else 0


def _model_input(context: str, text: str) -> _ModelInput:
    if not text.strip():
        return _ModelInput("", 0)
    whole = collapse_spaces(joined(context, text))
    return _ModelInput(whole, len(whole) - len(collapse_spaces(text)))


@dataclasses.dataclass(frozen=True)
class Scorer:
    runner: Runner
    objective: Objective
    tokenizer: Tokenizer
    method: Method

    def __post_init__(self) -> None:
        within_word, passes = self.method
        is_whole = isinstance(passes, int | np.integer) and not isinstance(passes, bool)
        if passes is not None and not (is_whole and passes > 0):
            raise InputError(f"passes must be a whole number above 0, not {passes!r}.")
        if within_word and self.objective.one_pass:
            raise InputError(
                "Within-word scoring needs BERT or XLNet: a one-pass model cannot hide several "
                "tokens."
            )

    def score(
        self, texts: Sequence[str], contexts: Sequence[str] = (), prefer: int = 0
    ) -> list[Score]:
        """Scores each text after its context, which is read but not scored."""
        pairs = zip(contexts or [""] * len(texts), texts, strict=True)
        inputs = [_model_input(context, text) for context, text in pairs]
        # A text that repeats is scored once, so rounding cannot tell its copies apart.
        distinct = list(dict.fromkeys(inputs))
        encoded = encode_all(self.tokenizer, [one.text for one in distinct])
        firsts = [one.first_token(tokens) for one, tokens in zip(distinct, encoded, strict=True)]
        values = self._logprobs(encoded, firsts, min(prefer, self.tokenizer.vocab_size))
        results = dict(zip(distinct, zip(encoded, firsts, values, strict=True), strict=True))
        scores = []
        for text, one in zip(texts, inputs, strict=True):
            tokens, first, logprobs = results[one]
            offsets = original_offsets(text, (tokens.offsets[first:] - one.start).clip(0))
            scores.append(self._score(text, tokens.ids[first:], offsets, logprobs[first:]))
        return scores

    @property
    def _method(self) -> Method:
        return Method(passes=1) if self.objective.one_pass else self.method

    def program(self, prefer: int = 0) -> Program:
        """Gives what each device runs on its rows of a batch."""
        logits_at_once = _CPU_LOGITS if self.runner.on_cpu else _ACCELERATOR_LOGITS
        return Program(_marked_logprobs, (self.objective, self._method, prefer, logits_at_once))

    def _logprobs(self, texts: list[Encoded], firsts: list[int], prefer: int) -> list[np.ndarray]:
        requests = _requests(self.runner.views(texts), firsts, self._method.passes)
        logprobs = [np.zeros((len(text), 1 + 2 * prefer), np.float32) for text in texts]
        for request, found in self.runner.run(self.program(prefer), requests, by_position=True):
            index, tokens = request.key
            logprobs[index][tokens] = found[request.marked]
        return logprobs

    def _score(self, text: str, ids: np.ndarray, offsets: np.ndarray, values: np.ndarray) -> Score:
        spell, unknown = self.tokenizer.spell, is_unknown(self.tokenizer, ids)
        # The model gives the probability of all unknown words together. Each has a share of that.
        unknown_words = [collapse_spaces(text[start:end]) for start, end in offsets[unknown]]
        token_logprobs = values[:, 0].astype(float)
        token_logprobs[unknown] += list(map(spelling_logprob, unknown_words))
        pieces, logprobs = np.split(values[:, 1:], 2, axis=1)
        preferred = zip(pieces.astype(int), logprobs, unknown, strict=True) if pieces.size else ()
        tokens = list(map(spell, ids.tolist()))
        in_letters = is_spelt_in_letters(self.tokenizer, text, offsets[~unknown])
        return Score(
            text=text,
            tokens=tokens,
            is_spelt_out=in_letters or is_spelt_in_bytes(text, tokens, offsets),
            token_logprobs=token_logprobs.tolist(),
            unknown=int(unknown.sum()),
            conditioning="within-word" if self.method.within_word else self.objective.conditioning,
            offsets=offsets,
            ids=ids,
            unknown_characters=sum(map(len, unknown_words)),
            preferred=[
                Preference(list(map(spell, own.tolist())), odds.tolist(), bool(for_unknown))
                for own, odds, for_unknown in preferred
            ],
        )
