"""Pseudo-log-likelihood: the log-probability of each token, given the others."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from clozejax.errors import InputError
from clozejax.inference.batching import Request, Runner, View
from clozejax.layers.architecture import Batch, Params
from clozejax.layers.basic import gather
from clozejax.layers.cross_entropy import over_chunks
from clozejax.problems.objectives import Objective
from clozejax.text.tokenizer import Tokenizer
from clozejax.text.words import word_of_each_piece, word_spans

_LOGITS_AT_ONCE = 2**20


@dataclasses.dataclass(frozen=True)
class Word:
    word: str
    start: int
    end: int
    surprisal: float
    """In bits."""


class Preference(NamedTuple):
    """The likeliest piece in a token's place."""

    token: str
    logprob: float
    for_unknown: bool


@dataclasses.dataclass(frozen=True)
class Score:
    text: str
    tokens: list[str]
    token_logprobs: list[float]
    unknown: int
    conditioning: str
    offsets: np.ndarray = dataclasses.field(repr=False, compare=False)
    preferred: Sequence[Preference] = dataclasses.field(default=(), repr=False)

    @property
    def pll(self) -> float:
        return math.fsum(self.token_logprobs)

    @property
    def words(self) -> list[Word]:
        """What white space separates, each with the summed surprisal of its pieces."""
        spans = word_spans(self.text)
        bits = -np.array(self.token_logprobs) / math.log(2)
        sums = np.bincount(word_of_each_piece(spans, self.offsets), bits, len(spans))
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


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _marked_logprobs(
    objective: Objective, method: Method, prefer: bool, params: Params, batch: Batch
) -> jax.Array:
    """[B, L, 1]: at each marked position, the log-probability of its token.

    With `prefer`, the last axis also has the likeliest piece and its log-probability.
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
    chunks = math.ceil(len(order_T) / max(_LOGITS_AT_ONCE // output.size, 1))

    def one_chunk(_: None, states_CD: jax.Array, labels_C: jax.Array, __: jax.Array) -> Any:
        all_CV = output.log_distribution(states_CD)
        text_CV = all_CV.at[:, objective.layout.specials.reserved].set(-jnp.inf)
        return None, jnp.stack([gather(all_CV, labels_C), text_CV.argmax(1), text_CV.max(1)], -1)

    states, labels, counted = targets
    if prefer:
        found = over_chunks(one_chunk, None, states, labels, counted, chunks)[1]
    else:
        found = output.log_probabilities(states, labels, counted, chunks)
    found_BTK = found[0, jnp.argsort(order_T)].reshape(*targets_BT.shape, -1)
    by_position_BLK = jnp.zeros((rows, length, found_BTK.shape[-1]), found_BTK.dtype)
    return by_position_BLK.at[jnp.arange(rows)[:, None], targets_BT].set(found_BTK)


def _requests(views: Iterable[View], passes: int | None) -> Iterator[Request]:
    """A pass over a view for each share of its tokens. The key says where the results belong."""
    for view in views:
        tokens, positions = view.window.owned, view.owned
        stride = min(passes or len(tokens), len(tokens))
        for first in range(stride):
            yield Request(
                (view.text, tokens[first::stride]), view.example, positions[first::stride]
            )


def _slice(steps: range) -> slice:
    return slice(steps.start, steps.stop, steps.step)


def score_texts(
    runner: Runner,
    objective: Objective,
    tokenizer: Tokenizer,
    texts: Sequence[str],
    method: Method,
    prefer: bool = False,
) -> list[Score]:
    if method.passes is not None and (type(method.passes) is not int or method.passes < 1):
        raise InputError(f"passes must be a whole number above 0, not {method.passes!r}.")
    if objective.one_pass:
        if method.within_word:
            raise InputError(
                "Within-word scoring needs a masked model or XLNet, which can hide several tokens."
            )
        method = Method(passes=1)
    # A text that repeats is scored once, so rounding cannot tell its copies apart.
    distinct = list(dict.fromkeys(texts))
    encoded = tokenizer.encode([text if text.strip() else "" for text in distinct])
    logprobs = [np.zeros((len(text), 3 if prefer else 1)) for text in encoded]
    function = functools.partial(_marked_logprobs, objective, method, prefer)
    requests = _requests(runner.views(encoded), method.passes)
    for ((index, tokens), _, marked, _), found in runner.run(function, requests, by_position=True):
        logprobs[index][_slice(tokens)] = found[marked]
    conditioning, scores = "within-word" if method.within_word else objective.conditioning, []
    for text, pieces, values in zip(distinct, encoded, logprobs, strict=True):
        unknown = (pieces.ids == tokenizer.specials.unk) | (pieces.ids >= tokenizer.vocab_size)
        rows = zip(values.tolist(), unknown.tolist(), strict=True) if prefer else ()
        scores.append(
            Score(
                text=text,
                tokens=list(map(tokenizer.spell, pieces.ids.tolist())),
                token_logprobs=values[:, 0].tolist(),
                unknown=int(unknown.sum()),
                conditioning=conditioning,
                offsets=pieces.offsets,
                preferred=[Preference(tokenizer.spell(int(x[1])), x[2], y) for x, y in rows],
            )
        )
    return list(map(dict(zip(distinct, scores, strict=True)).__getitem__, texts))
