"""The likeliest pieces for the blanks in a text."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from clozejax.devices.replicas import Program
from clozejax.errors import InputError
from clozejax.layers.architecture import Batch, Params
from clozejax.model.runner import Request, Runner
from clozejax.objectives import Objective
from clozejax.text.blanks import GLUED, candidate_ids, encode_blanks
from clozejax.text.spaces import collapse_spaces
from clozejax.text.tokenizer import Tokenizer

_MOST_ROUNDS = 3

Pieces = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Filler:
    token: str
    probability: float


@dataclasses.dataclass(frozen=True)
class Blank:
    fillers: list[Filler]
    """The likeliest first."""


@functools.partial(jax.jit, static_argnums=0)
def _log_distribution(objective: Objective, params: Params, batch: Batch) -> jax.Array:
    states_BSD = objective.states_at(params, batch, batch["marked"], batch["target"])
    states_BSD, output = objective.read_out(params, states_BSD)
    return output.log_distribution(states_BSD)


def log_distributions(
    runner: Runner, objective: Objective, asked: Iterable[tuple[Any, np.ndarray, int]]
) -> Iterator[tuple[Any, np.ndarray]]:
    """For each key, ids and position: the key, and [V] from a window centred on that position.

    Mask tokens among the ids are hidden. The answers come in any order.
    """
    template, room = runner.template, runner.template.room(runner.max_length)

    def request(key: Any, ids: np.ndarray, at: int) -> Request:
        start = max(min(at - room // 2, len(ids) - room), 0)
        example = template.lay_out([ids[start : start + room]])
        hidden = np.flatnonzero(example.tokens == template.specials.mask)
        return Request(key, example, hidden, at - start + int(example.real.argmax()))

    program = Program(_log_distribution, (objective,))
    answers = runner.run(program, (request(*one) for one in asked))
    return ((answered.key, logprobs) for answered, logprobs in answers)


@dataclasses.dataclass(frozen=True)
class _Blanks:
    runner: Runner
    objective: Objective
    around: list[np.ndarray]
    """The ids before the first blank, between each two, and after the last."""
    held: list[Pieces]
    """What each blank holds while another is asked for."""

    def _ids(self, blank: int, start: Pieces, left: int) -> tuple[np.ndarray, int]:
        """With a word's first pieces in the blank, and masks for those that are `left`."""
        # A model that has never seen a mask as input is shown none but the one that it cannot see.
        knows_masks = not self.objective.one_pass or hasattr(self.objective, "masked")
        masks = (self.runner.template.specials.mask,) * (left if knows_masks else 1)
        held = [*self.held[:blank], start + masks, *self.held[blank + 1 :], ()]
        parts = [
            np.array(x, np.int32) for pair in zip(self.around, held, strict=True) for x in pair
        ]
        return np.concatenate(parts), sum(map(len, parts[: 2 * blank + 1])) + len(start)

    def logprobs(self, choices: dict[int, Sequence[Pieces]]) -> dict[int, np.ndarray]:
        """Of each blank's choices. Each piece is predicted from those before it."""
        steps: dict[tuple[int, Pieces, int], list[tuple[int, int]]] = {}
        for blank, words in choices.items():
            for index, word in enumerate(words):
                for at, piece in enumerate(word):
                    steps.setdefault((blank, word[:at], len(word) - at), []).append((index, piece))
        sums = {blank: np.zeros(len(words)) for blank, words in choices.items()}
        asked = ((step, *self._ids(*step)) for step in steps)
        for step, logprobs in log_distributions(self.runner, self.objective, asked):
            indices, pieces = np.array(steps[step]).T
            sums[step[0]][indices] += logprobs[pieces]
        return sums


def _names(spellings: Iterable[str]) -> list[str]:
    """Without their spaces. Where that makes two alike, the later says which it is."""
    names: list[str] = []
    seen = set()
    for spelt in spellings:
        name = spelt.strip() or spelt
        if name in seen:
            name = spelt if spelt != name else GLUED + name
        names.append(name)
        seen.add(name)
    return names


def check_reads_both_sides(objective: Objective) -> None:
    if objective.encoder.architecture.causal:
        raise InputError(
            "This model reads from left to right, so it cannot judge a word by what follows it. "
            "It can score, evaluate and rescore; to fill or proofread, use one such as BERT."
        )


def fill_blanks(
    runner: Runner,
    objective: Objective,
    tokenizer: Tokenizer,
    text: str,
    top: int,
    candidates: Sequence[str],
) -> list[Blank]:
    check_reads_both_sides(objective)
    if top < 1:
        raise InputError(f"top must be at least 1, not {top!r}.")
    text = collapse_spaces(text)
    ids, places = encode_blanks(tokenizer, text)
    first, *rest = np.split(ids, places)
    held: list[Pieces] = [(tokenizer.specials.mask,)] * len(places)
    blanks = _Blanks(runner, objective, [first, *(part[1:] for part in rest)], held)
    ordinary = np.setdiff1d(np.arange(tokenizer.vocab_size), tokenizer.specials.reserved)
    every_piece = [] if candidates else [(piece,) for piece in ordinary.tolist()]
    choices: dict[int, Sequence[Pieces]] = {
        blank: [candidate_ids(tokenizer, text, blank, word) for word in candidates] or every_piece
        for blank in range(len(places))
    }

    if objective.one_pass and len(places) > 1:
        # This model cannot hide one blank from another, so the others hold its own best guesses.
        for _ in range(_MOST_ROUNDS):
            before = list(held)
            for blank, words in choices.items():
                held[blank] = words[int(blanks.logprobs({blank: words})[blank].argmax())]
            if held == before:
                break

    filled = []
    for logprobs in blanks.logprobs(choices).values():
        order = np.argsort(-logprobs, kind="stable")
        if candidates:
            names = [candidates[at] for at in order]
        else:
            names = _names(map(tokenizer.spell, ordinary[order[:top]].tolist()))
        filled.append(Blank(list(map(Filler, names, np.exp(logprobs[order]).tolist()))))
    return filled
