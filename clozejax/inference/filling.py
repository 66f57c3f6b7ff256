"""The likeliest pieces for the blanks in a text."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import numpy as np

from clozejax.inference.batching import Request, Runner
from clozejax.layers.architecture import Batch, Params
from clozejax.problems.objectives import Objective
from clozejax.text.tokenizer import Tokenizer
from clozejax.text.words import candidate_id, encode_blanks

_MOST_ROUNDS = 3


@dataclasses.dataclass(frozen=True)
class Filler:
    token: str
    probability: float


@dataclasses.dataclass(frozen=True)
class Blank:
    fillers: list[Filler]
    """The likeliest first."""


@functools.partial(jax.jit, static_argnums=0)
def _distribution(objective: Objective, params: Params, batch: Batch) -> jax.Array:
    states_BSD = objective.states_at(params, batch, batch["marked"], batch["target"])
    states_BSD, output = objective.read_out(params, states_BSD)
    return jax.numpy.exp(output.log_distribution(states_BSD))


def _distributions(
    runner: Runner, objective: Objective, ids: np.ndarray, blanks: np.ndarray, asked: Sequence[int]
) -> list[np.ndarray]:
    """For each of the `asked` blanks, from a window centred on it."""
    room, requests = runner.layout.room(runner.max_length), []
    for blank in asked:
        start = max(min(blank - room // 2, len(ids) - room), 0)
        example = runner.layout.lay_out([ids[start : start + room]])
        shift = int(example.real.argmax()) - start
        inside = blanks[(blanks >= start) & (blanks < start + room)]
        requests.append(Request(blank, example, inside + shift, blank + shift))
    answers = runner.run(functools.partial(_distribution, objective), requests)
    found = {request.key: odds for request, odds in answers}
    return [found[blank] for blank in asked]


def fill_blanks(
    runner: Runner,
    objective: Objective,
    tokenizer: Tokenizer,
    text: str,
    top: int,
    candidates: Sequence[str] | None,
) -> list[Blank]:
    ids, blanks = encode_blanks(tokenizer, text)
    ordinary = np.setdiff1d(np.arange(tokenizer.vocab_size), tokenizer.specials.reserved)
    choices = [
        np.array([candidate_id(tokenizer, text, index, word) for word in candidates])
        if candidates
        else ordinary
        for index in range(len(blanks))
    ]

    if objective.one_pass and len(blanks) > 1:
        # This model has never seen a blank as input, so the others hold its own best guesses.
        for _ in range(_MOST_ROUNDS):
            before = ids.copy()
            for blank, allowed in zip(blanks, choices, strict=True):
                (odds,) = _distributions(runner, objective, ids, blanks, [blank])
                ids[blank] = allowed[odds[allowed].argmax()]
            if (ids == before).all():
                break

    filled = []
    distributions = _distributions(runner, objective, ids, blanks, blanks.tolist())
    for odds, allowed in zip(distributions, choices, strict=True):
        order = np.argsort(-odds[allowed], kind="stable")[: None if candidates else top]
        names = [
            candidates[at] if candidates else tokenizer.spell(int(allowed[at])).strip() or " "
            for at in order
        ]
        filled.append(Blank(list(map(Filler, names, odds[allowed[order]].tolist()))))
    return filled
