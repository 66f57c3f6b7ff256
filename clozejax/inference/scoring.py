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
from clozejax.inference.batching import Request, Runner, View
from clozejax.layers.architecture import Batch, Params
from clozejax.layers.basic import gather
from clozejax.layers.cross_entropy import over_chunks
from clozejax.problems.objectives import Objective
from clozejax.text.tokenizer import Encoded, Tokenizer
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
    preferred: Sequence[Preference] = dataclasses.field(default=(), repr=False)
    split_punctuation: bool = dataclasses.field(default=False, repr=False)

    @property
    def pll(self) -> float:
        return math.fsum(self.token_logprobs)

    @property
    def mean(self) -> float | None:
        """Per token. A text without tokens has none, since 0 would be the best of all."""
        return self.pll / len(self.tokens) if self.tokens else None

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
        text_CV = all_CV.at[:, objective.layout.specials.reserved].set(-jnp.inf)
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
        """Each text follows its context, which is read but not scored."""
        given = list(zip(contexts or [""] * len(texts), texts, strict=True))
        # A text that repeats is scored once, so rounding cannot tell its copies apart.
        distinct = list(dict.fromkeys(given))
        wholes = [joined(context, text) if text.strip() else "" for context, text in distinct]
        encoded = self.tokenizer.encode(wholes)
        firsts, offsets = [], []
        for (_, text), whole, pieces in zip(distinct, wholes, encoded, strict=True):
            before = whole.removesuffix(text)
            # The space before the text's first word is that word's.
            seam = len(before.removesuffix(" "))
            firsts.append(int((pieces.offsets[:, 1] <= seam).sum()) if before else 0)
            offsets.append((pieces.offsets[firsts[-1] :] - len(before)).clip(0))
        found = self._logprobs(encoded, firsts, min(prefer, self.tokenizer.vocab_size))
        scores = {
            pair: self._score(pair[1], encoded[n].ids[at:], offsets[n], found[n][at:])
            for n, (pair, at) in enumerate(zip(distinct, firsts, strict=True))
        }
        return [scores[pair] for pair in given]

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
        spell = self.tokenizer.spell
        unknown = (ids == self.tokenizer.specials.unk) | (ids >= self.tokenizer.vocab_size)
        pieces, logprobs = np.split(values[:, 1:], 2, axis=1)
        preferred = zip(pieces.astype(int), logprobs, unknown, strict=True) if pieces.size else ()
        return Score(
            text=text,
            tokens=list(map(spell, ids.tolist())),
            token_logprobs=values[:, 0].tolist(),
            unknown=int(unknown.sum()),
            conditioning="within-word" if self.method.within_word else self.objective.conditioning,
            offsets=offsets,
            preferred=[
                Preference(list(map(spell, own.tolist())), odds.tolist(), bool(is_unknown))
                for own, odds, is_unknown in preferred
            ],
        )
