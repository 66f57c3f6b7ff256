"""The likeliest tokens for the blanks in a text."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from clozejax.devices.replicas import Program
from clozejax.errors import InputError, flag
from clozejax.layers.architecture import Batch, Params
from clozejax.model.runner import Request, Runner
from clozejax.model.scoring import Scorer
from clozejax.objectives import Objective, Streams
from clozejax.text.blanks import SUBWORD_PREFIX, candidate_ids, encode_blanks
from clozejax.text.spaces import collapse_spaces

_MOST_ROUNDS = 3

TokenIds = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Filler:
    token: str
    probability: float


@dataclasses.dataclass(frozen=True)
class Blank:
    fillers: list[Filler]
    """The likeliest comes first."""

    def to_dict(self) -> dict[str, Any]:
        """Returns the line that the command prints."""
        return dataclasses.asdict(self)


@functools.partial(jax.jit, static_argnums=0)
def _log_distribution(objective: Objective, params: Params, batch: Batch) -> jax.Array:
    states_BSD = objective.states_at(params, batch, batch["marked"], batch["target"])
    states_BSD, output = objective.apply_word_head(params, states_BSD)
    return output.log_distribution(states_BSD)


def log_distributions(
    runner: Runner, objective: Objective, queries: Iterable[tuple[Any, np.ndarray, int]]
) -> Iterator[tuple[Any, np.ndarray]]:
    """Takes keys with ids and a position. Yields each key, and [V] from a window centred there.

    Mask tokens among the ids are hidden. The answers come in any order.
    """
    template, room = runner.template, runner.template.room(runner.max_length)

    def request(key: Any, ids: np.ndarray, at: int) -> Request:
        start = max(min(at - room // 2, len(ids) - room), 0)
        sequence = template.lay_out([ids[start : start + room]])
        hidden = np.flatnonzero(sequence.tokens == template.specials.mask)
        return Request(key, sequence, hidden, at - start + int(sequence.real.argmax()))

    program = Program(_log_distribution, (objective,))
    answers = runner.run_packed(program, (request(*one) for one in queries))
    return ((answered.key, logprobs) for answered, logprobs in answers)


@dataclasses.dataclass(frozen=True)
class _Blanks:
    runner: Runner
    objective: Objective
    around: list[np.ndarray]
    """The ids before the first blank, between each two, and after the last."""
    contents: list[TokenIds]
    """What each blank holds while another is predicted."""

    def _ids(self, blank: int, start: TokenIds, left: int) -> tuple[np.ndarray, int]:
        """Puts a word's `start` and `left` masks in a blank. Returns the ids and the first mask."""
        # A model that has never seen a mask as input is shown only those that it cannot see.
        objective, template = self.objective, self.runner.template
        knows_masks = not objective.one_pass or isinstance(objective, Streams)
        masks = (template.specials.mask,) * (left if knows_masks or template.word_rule else 1)
        contents = [*self.contents[:blank], start + masks, *self.contents[blank + 1 :], ()]
        parts = [
            np.array(x, np.int32) for pair in zip(self.around, contents, strict=True) for x in pair
        ]
        return np.concatenate(parts), sum(map(len, parts[: 2 * blank + 1])) + len(start)

    def logprobs(self, choices: dict[int, Sequence[TokenIds]]) -> dict[int, np.ndarray]:
        """Scores each blank's choices. Each token is predicted from those before it."""
        steps: dict[tuple[int, TokenIds, int], list[tuple[int, int]]] = {}
        for blank, words in choices.items():
            for index, word in enumerate(words):
                for at, token in enumerate(word):
                    steps.setdefault((blank, word[:at], len(word) - at), []).append((index, token))
        sums = {blank: np.zeros(len(words)) for blank, words in choices.items()}
        queries = ((step, *self._ids(*step)) for step in steps)
        for step, logprobs in log_distributions(self.runner, self.objective, queries):
            indices, tokens = np.array(steps[step]).T
            sums[step[0]][indices] += logprobs[tokens]
        return sums


def _names(spellings: Iterable[str]) -> list[str]:
    """Strips the tokens' spaces. Where that makes two alike, the later says which it is."""
    names: list[str] = []
    seen = set()
    for spelling in spellings:
        name = spelling.strip() or spelling
        if name in seen:
            name = spelling if spelling != name else SUBWORD_PREFIX + name
        names.append(name)
        seen.add(name)
    return names


def check_reads_both_sides(objective: Objective) -> None:
    if objective.encoder.architecture.causal:
        raise InputError(
            "This model reads from left to right, so it cannot judge a word by what follows it. "
            "It can score, evaluate and rescore; to fill or proofread, use one such as BERT."
        )


def fill_blanks(scorer: Scorer, text: str, top: int, candidates: Sequence[str]) -> list[Blank]:
    runner, objective, tokenizer = scorer.runner, scorer.objective, scorer.tokenizer
    check_reads_both_sides(objective)
    if top < 1:
        raise InputError(f"{flag('top')} must be at least 1, not {top!r}.")
    text = collapse_spaces(text)
    ids, places = encode_blanks(tokenizer, text)
    first, *rest = np.split(ids, places)
    contents: list[TokenIds] = [(tokenizer.specials.mask,)] * len(places)
    blanks = _Blanks(runner, objective, [first, *(part[1:] for part in rest)], contents)
    ordinary = np.setdiff1d(np.arange(tokenizer.vocab_size), tokenizer.specials.reserved)
    every_token = [] if candidates else [(token,) for token in ordinary.tolist()]
    choices: dict[int, Sequence[TokenIds]] = {
        blank: [candidate_ids(tokenizer, text, blank, word) for word in candidates] or every_token
        for blank in range(len(places))
    }

    if objective.one_pass and len(places) > 1:
        # This model cannot hide one blank from another, so the others hold its own best guesses.
        for _ in range(_MOST_ROUNDS):
            before = list(contents)
            for blank, words in choices.items():
                contents[blank] = words[int(blanks.logprobs({blank: words})[blank].argmax())]
            if contents == before:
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
