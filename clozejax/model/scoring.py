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
from clozejax.errors import InputError, config_key, flag
from clozejax.layers.architecture import Batch, Params
from clozejax.layers.basic import gather
from clozejax.layers.cross_entropy import over_chunks
from clozejax.layers.whole_words import with_rest_of_words
from clozejax.model.results import Alternatives, Score
from clozejax.model.runner import Request, Runner, TextWindow
from clozejax.objectives import Objective
from clozejax.text.spaces import collapse_spaces, original_offsets
from clozejax.text.tokenizer import Encoded, Tokenizer
from clozejax.text.unreadable import (
    encode_with_unknowns,
    is_spelt_in_bytes,
    is_spelt_in_letters,
    is_unknown,
    spelling_logprob,
)
from clozejax.text.words import joined, split_unspaced

# How many logits a device holds at once. A CPU's should stay in its cache. An accelerator waits for
# the host after each chunk, so it takes few, of 512 MiB.
_CPU_LOGITS, _ACCELERATOR_LOGITS = 2**20, 2**27
# The tokens of a word that is longer than `passes` get further passes, but no more than this.
_MOST_FURTHER_PASSES = 16


class Method(NamedTuple):
    """How tokens are hidden. A model that predicts them all in one pass has only its own way."""

    within_word: bool | None = None
    """Whether the rest of a token's word is hidden with it. By default it is, where it can be."""
    passes: int | None = None
    """Every K-th token is hidden at once. Otherwise each has a pass of its own."""


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _marked_logprobs(
    objective: Objective,
    method: Method,
    alternatives: int,
    logits_at_once: int,
    params: Params,
    batch: Batch,
) -> jax.Array:
    """Returns [B, L, 1]: at each marked position, the log-probability of its token.

    The last axis goes on with the likeliest `alternatives`, and then their log-probabilities.
    """
    marked_BL = batch["marked"]
    rows, length = marked_BL.shape
    if objective.one_pass:
        masked_BL = jnp.zeros_like(marked_BL)
        targets_BT = jnp.broadcast_to(jnp.arange(length), marked_BL.shape)
    else:
        masked_BL = marked_BL
        if method.within_word:
            masked_BL = with_rest_of_words(marked_BL, batch["word_starts"])
        # An example of n tokens has ⌈n / K⌉ marked, and a slot has at most one example.
        most = batch["used"].shape[1] + (length // method.passes if method.passes else 0)
        targets_BT = jnp.argsort(~marked_BL, axis=1)[:, :most]
    is_target_BT = gather(marked_BL, targets_BT)
    states_BTD = objective.states_at(params, batch, masked_BL, targets_BT)
    states_BTD, output = objective.apply_word_head(params, states_BTD)
    # The real targets go first, in one sequence, so that no logits are computed for the others.
    order_T = jnp.argsort(~is_target_BT.ravel())
    targets: Any = [
        x.reshape(-1, *x.shape[2:])[None, order_T]
        for x in (states_BTD, gather(batch["tokens"], targets_BT), is_target_BT)
    ]
    chunks = math.ceil(len(order_T) / max(logits_at_once // output.size, 1))

    def one_chunk(_: None, states_CD: jax.Array, labels_C: jax.Array, __: jax.Array) -> Any:
        all_CV = output.log_distribution(states_CD)
        text_CV = all_CV.at[:, objective.template.specials.reserved].set(-jnp.inf)
        best_CK, ids_CK = jax.lax.top_k(text_CV, alternatives)
        return None, jnp.concatenate([gather(all_CV, labels_C)[:, None], ids_CK, best_CK], -1)

    states, labels, loss_mask = targets
    if alternatives:
        values = over_chunks(one_chunk, None, states, labels, loss_mask, chunks)[1]
    else:
        values = output.log_probabilities(states, labels, loss_mask, chunks)
    values_BTK = values[0, jnp.argsort(order_T)].reshape(*targets_BT.shape, -1)
    by_position_BLK = jnp.zeros((rows, length, values_BTK.shape[-1]), values_BTK.dtype)
    return by_position_BLK.at[jnp.arange(rows)[:, None], targets_BT].set(values_BTK)


def _strided_passes(word_starts: np.ndarray, scored: range, passes: int) -> np.ndarray:
    """Returns the pass that predicts each scored position, when words are hidden to their ends.

    Two tokens of a word cannot share a pass, since the later one must see the earlier.
    """
    index = np.arange(len(word_starts))
    place_in_word = (index - np.maximum.accumulate(np.where(word_starts, index, 0)))[scored]
    further = passes + (place_in_word - passes) % max(passes, _MOST_FURTHER_PASSES)
    return np.where(place_in_word < passes, np.arange(len(scored)) % passes, further)


def _requests(
    windows: Iterable[TextWindow], scored: Sequence[range], method: Method
) -> Iterator[Request]:
    """Yields a pass over a window for each set of tokens that are predicted together."""
    for part in windows:
        wanted, first = scored[part.text], part.window.owned.start
        span = slice(max(wanted.start - first, 0), max(wanted.stop - first, 0))
        tokens, positions = part.window.owned[span], part.owned[span]
        stride = min(method.passes or len(tokens), len(tokens))
        if method.within_word and stride < len(tokens):
            numbers = _strided_passes(part.sequence.word_starts, positions, stride)
            for number in np.unique(numbers):
                (chosen,) = (numbers == number).nonzero()
                key = part.text, tokens.start + chosen
                yield Request(key, part.sequence, positions.start + chosen)
        else:
            for at in range(stride):
                yield Request((part.text, tokens[at::stride]), part.sequence, positions[at::stride])


class _ModelInput(NamedTuple):
    """A context and a text as the model reads them, with their white space collapsed."""

    text: str
    start: int
    """The first character that is scored."""

    def first_token(self, tokens: Encoded) -> int:
        """Returns the first token that is scored. The space before a word is that word's."""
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
            raise InputError(f"{flag('passes')} must be a whole number above 0, not {passes!r}.")
        if passes == 1 and not self.objective.one_pass:
            raise InputError(
                f"{flag('passes', 1)} would hide every token from this model at once. Give "
                f"{flag('passes', 6)}, or train a one-pass model from it with the preset convert."
            )
        if within_word is None or within_word == self._hides_words:
            return
        if self.conditioning == "within-word":
            raise InputError(
                "This one-pass model was trained to predict a token without the rest of its word, "
                f"and scores only so. Leave out {flag('within_word', False)}."
            )
        if self.conditioning != "left":
            raise InputError(
                "This one-pass model was trained to see the rest of a token's word, and scores "
                f"only so. Leave out {flag('within_word', True)}, or train one with "
                f"{config_key('objective.whole_words')}=true."
            )

    @property
    def _hides_words(self) -> bool:
        if self.objective.one_pass:
            return self.objective.settings.whole_words
        return self.method.within_word in (None, True)

    @property
    def conditioning(self) -> str:
        """What each token is predicted from: `within-word`, `bidirectional` or `left`."""
        conditioning = self.objective.conditioning
        return "within-word" if self._hides_words and conditioning != "left" else conditioning

    def score(
        self, texts: Sequence[str], contexts: Sequence[str] = (), alternatives: int = 0
    ) -> list[Score]:
        """Scores each text after its context, which is read but not scored."""
        pairs = zip(contexts or [""] * len(texts), texts, strict=True)
        inputs = [_model_input(context, text) for context, text in pairs]
        # A text that repeats is scored once, so rounding cannot tell its copies apart.
        distinct = list(dict.fromkeys(inputs))
        encoded = encode_with_unknowns(self.tokenizer, [one.text for one in distinct])
        if self._method.within_word:
            encoded = [split_unspaced(x.text, y) for x, y in zip(distinct, encoded, strict=True)]
        scored = [range(x.first_token(y), len(y)) for x, y in zip(distinct, encoded, strict=True)]
        values = self.logprobs(encoded, scored, min(alternatives, self.tokenizer.vocab_size))
        results = dict(zip(distinct, zip(encoded, scored, values, strict=True), strict=True))
        scores = []
        for text, one in zip(texts, inputs, strict=True):
            tokens, positions, logprobs = results[one]
            first = positions.start
            offsets = original_offsets(text, (tokens.offsets[first:] - one.start).clip(0))
            scores.append(self._score(text, tokens.ids[first:], offsets, logprobs[first:]))
        return scores

    @property
    def _method(self) -> Method:
        if self.objective.one_pass:
            return Method(passes=1)
        return Method(self._hides_words, self.method.passes)

    def program(self, alternatives: int = 0) -> Program:
        """Returns what each device runs on its part of a batch."""
        logits_at_once = _CPU_LOGITS if self.runner.on_cpu else _ACCELERATOR_LOGITS
        return Program(
            _marked_logprobs, (self.objective, self._method, alternatives, logits_at_once)
        )

    def logprobs(
        self, texts: Sequence[Encoded], scored: Sequence[range], alternatives: int = 0
    ) -> list[np.ndarray]:
        """Scores some of the tokens of each text. The others get 0.

        A token's row has its log-probability, then the ids of its alternatives, and then theirs.
        """
        requests = _requests(self.runner.windows(texts), scored, self._method)
        logprobs = [np.zeros((len(text), 1 + 2 * alternatives), np.float32) for text in texts]
        for request, values in self.runner.run_packed(
            self.program(alternatives), requests, by_position=True
        ):
            index, tokens = request.key
            logprobs[index][tokens] = values[request.marked]
        return logprobs

    def _score(self, text: str, ids: np.ndarray, offsets: np.ndarray, values: np.ndarray) -> Score:
        spell, unknown = self.tokenizer.spell, is_unknown(self.tokenizer, ids)
        # The model gives the probability of all unknown words together. Each has a share of that.
        unknown_words = [collapse_spaces(text[start:end]) for start, end in offsets[unknown]]
        token_logprobs = values[:, 0].astype(float)
        token_logprobs[unknown] += list(map(spelling_logprob, unknown_words))
        other_ids, logprobs = np.split(values[:, 1:], 2, axis=1)
        likeliest = (
            zip(other_ids.astype(int), logprobs, unknown, strict=True) if other_ids.size else ()
        )
        tokens = list(map(spell, ids.tolist()))
        in_letters = is_spelt_in_letters(self.tokenizer, text, offsets[~unknown])
        return Score(
            text=text,
            tokens=tokens,
            is_spelt_out=in_letters or is_spelt_in_bytes(text, tokens, offsets),
            token_logprobs=token_logprobs.tolist(),
            unknown=int(unknown.sum()),
            conditioning=self.conditioning,
            offsets=offsets,
            ids=ids,
            unknown_characters=sum(map(len, unknown_words)),
            alternatives=[
                Alternatives(list(map(spell, row.tolist())), logprobs_K.tolist(), bool(for_unknown))
                for row, logprobs_K, for_unknown in likeliest
            ],
        )
