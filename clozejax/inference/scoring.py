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


@functools.partial(jax.jit, static_argnums=(0, 1))
def _target_logprobs(objective: Objective, prefer: bool, params: Params, batch: Batch) -> jax.Array:
    """[B, L, 1] for a one-pass model, and [B, S, 1] for the others.

    With `prefer`, the last axis also has the likeliest piece and its log-probability.
    """
    targets_BT, counted_BT = batch["target"], batch["used"]
    if objective.one_pass:
        counted_BT = batch["real"]
        targets_BT = jnp.broadcast_to(jnp.arange(counted_BT.shape[1]), counted_BT.shape)
    states_BTD = objective.states_at(params, batch, batch["marked"], targets_BT)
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
    return found[0, jnp.argsort(order_T)].reshape(*targets_BT.shape, -1)


def _one_by_one(views: Iterable[View], within_word: bool) -> Iterator[Request]:
    for view in views:
        for token, position in zip(view.window.owned, view.owned, strict=True):
            end = position + 1
            while within_word and not view.example.word_starts[end]:
                end += 1
            yield Request((view.text, token), view.example, range(position, end), position)


def score_texts(
    runner: Runner,
    objective: Objective,
    tokenizer: Tokenizer,
    texts: Sequence[str],
    within_word: bool,
    prefer: bool = False,
) -> list[Score]:
    """With `within_word`, the later pieces of a token's word are hidden along with it."""
    if within_word and objective.one_pass:
        raise InputError("Within-word scoring needs BERT or XLNet, which can hide several tokens.")
    # A text that repeats is scored once, so rounding cannot tell its copies apart.
    distinct = list(dict.fromkeys(texts))
    encoded = tokenizer.encode([text if text.strip() else "" for text in distinct])
    logprobs = [np.zeros((len(text), 3 if prefer else 1)) for text in encoded]
    views, function = runner.views(encoded), functools.partial(_target_logprobs, objective, prefer)
    if objective.one_pass:
        requests = (Request(view, view.example) for view in views)
        for (view, *_), found in runner.run(function, requests, by_position=True):
            source, target = view.owned, view.window.owned
            logprobs[view.text][target.start : target.stop] = found[source.start : source.stop]
    else:
        for ((index, token), *_), found in runner.run(function, _one_by_one(views, within_word)):
            logprobs[index][token] = found
    conditioning, scores = "within-word" if within_word else objective.conditioning, []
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
