"""Constituency parsing: span scores, CKY, and a hinge loss with a Hamming cost."""

import dataclasses
import functools
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from clozejax.layers.architecture import Batch
from clozejax.problem import Term
from clozejax.tasks.heads import Head
from clozejax.tasks.parse import reader as trees
from clozejax.tasks.parse.cky import best_trees
from clozejax.tasks.parse.evalb import bracket_f1
from clozejax.tasks.parse.head import Chart, ChartHead
from clozejax.tasks.reader import Item
from clozejax.tasks.settings import TaskSettings
from clozejax.tasks.task import Answered, Instance, Prediction, Task, Writer, word_fields
from clozejax.text.template import Row
from clozejax.text.tokenizer import Tokenizer
from clozejax.text.trees import Span, Tree, from_chains, read_tree
from clozejax.text.words import encode_words

log = logging.getLogger(__name__)


def write_brackets(_: TaskSettings, results: Iterable[tuple[Item, Prediction]]) -> Iterator[str]:
    return (prediction["tree"] for _, prediction in results)


class _Stretch(NamedTuple):
    """A sentence, or as much of one as a row holds."""

    pieces: np.ndarray
    last_pieces: np.ndarray
    spans: list[tuple[int, int, int]]
    tags: list[int]


class Parse(Task):
    format = trees.TREES
    heads: ClassVar[dict[str, type[Head]]] = {"chart": ChartHead}
    writers: ClassVar[dict[str, Writer]] = {"brackets": write_brackets}
    echoed = ("words",)
    lr_multiplier = 2.0

    @classmethod
    def fit(cls, settings: TaskSettings, items: Sequence[Item]) -> TaskSettings:
        chains = sorted({span.label for item in items for span in item.gold.chains()})
        tags = tuple(sorted({tag for item in items for tag in item.gold.tags}))
        log.info("%d labels and unary chains, and %d parts of speech.", len(chains), len(tags))
        root = items[0].gold.root
        return dataclasses.replace(settings, labels=("", *chains), tags=tags, root=root)

    @property
    def outputs(self) -> int:
        return len(self.settings.labels)

    @property
    def head(self) -> Head:
        return super().head.clone(tags=len(self.settings.tags))

    @functools.cached_property
    def _indices(self) -> list[dict[Any, int]]:
        names = (self.settings.labels, self.settings.tags)
        return [{name: index for index, name in enumerate(own)} for own in names]

    def _stretches(self, item: Item, ids: np.ndarray, firsts: np.ndarray) -> Iterator[_Stretch]:
        """A chain that training never saw cannot be predicted, but the metrics still want it."""
        (labels, tags), room = self._indices, self.template.room(self.settings.max_length)
        chains = item.gold.chains() if item.gold else []
        gold_tags = [tags.get(tag, 0) for tag in item.gold.tags] if item.gold else []
        ends, first = np.append(firsts[1:], len(ids)), 0
        while first < len(firsts):
            last = max(int(np.searchsorted(ends, firsts[first] + room, "right")), first + 1)
            pieces = ids[firsts[first] : ends[last - 1]][:room]
            inside = (span for span in chains if first <= span.start and span.end <= last)
            spans = [(a - first, b - first, labels.get(label, 0)) for a, b, label in inside]
            last_pieces = np.minimum(ends[first:last] - firsts[first], room) - 1
            yield _Stretch(pieces, last_pieces, spans, gold_tags[first:last])
            first = last

    def instances(self, tokenizer: Tokenizer, items: Sequence[Item]) -> list[Instance]:
        encoded = encode_words(tokenizer, [item.texts for item in items])
        split = [list(self._stretches(item, *e)) for item, e in zip(items, encoded, strict=True)]
        if long := sum(len(stretches) > 1 for stretches in split):
            log.warning(
                "%d sentence(s) have over %d tokens, and are parsed in separate parts.",
                *(long, self.settings.max_length),
            )
        return [
            Instance(index, self.template.length([stretch.pieces]), stretch)
            for index, stretches in enumerate(split)
            for stretch in stretches
        ]

    def row(self, parts: _Stretch, length: int) -> Row:
        example = self.template.lay_out([parts.pieces])
        spans, tags = np.zeros((2 * length, 3), np.int32), np.zeros(length, np.int32)
        spans[: len(parts.spans)] = np.reshape(parts.spans, (-1, 3))
        tags[: len(parts.tags)] = parts.tags
        words = word_fields(parts.last_pieces + example.real.argmax(), length)
        return self.template.pad(example, length) | words | {"spans": spans, "tags": tags}

    def _best(self, chart: Chart, batch: Batch, gold_BPP: jax.Array | None = None) -> jax.Array:
        """[B, S, 3]: the best tree's spans. With `gold_BPP`, a wrong label scores 1 more."""
        chart = jax.lax.stop_gradient(chart)
        posts = chart.posts_BPD.shape[1]
        starts, ends = np.triu_indices(posts, 1)
        scores_BSC = chart.scores(chart.posts_BPD[:, starts], chart.posts_BPD[:, ends])
        if gold_BPP is not None:
            scores_BSC += gold_BPP[:, starts, ends, None] != np.arange(self.outputs)
        place_PP = np.zeros((posts, posts), np.int32)
        place_PP[starts, ends] = np.arange(len(starts))
        spans_BS2 = best_trees(scores_BSC.max(-1)[:, place_PP], batch["is_word"].sum(-1))
        place_BS = jnp.asarray(place_PP)[spans_BS2[..., 0], spans_BS2[..., 1]]
        labels_BS = jnp.take_along_axis(scores_BSC, place_BS[..., None], 1).argmax(-1)
        return jnp.concatenate([spans_BS2, (labels_BS * (spans_BS2[..., 1] > 0))[..., None]], -1)

    def loss_term(self, scores: Chart, batch: Batch) -> Term:
        """The search has no gradient, so only the two trees' spans are scored with one."""
        rows, posts = scores.posts_BPD.shape[:2]
        gold_BS3, row_B1, is_word_BW = batch["spans"], jnp.arange(rows)[:, None], batch["is_word"]
        gold_BPP = jnp.zeros((rows, posts, posts), int)
        gold_BPP = gold_BPP.at[row_B1, gold_BS3[..., 0], gold_BS3[..., 1]].set(gold_BS3[..., 2])
        rival_BS3 = self._best(scores, batch, gold_BPP)
        cost_B = (gold_BPP[row_B1, rival_BS3[..., 0], rival_BS3[..., 1]] != rival_BS3[..., 2]).sum(
            1
        )
        hinge_B = jax.nn.relu(scores.total(rival_BS3) + cost_B - scores.total(gold_BS3))
        tagging_BW = optax.softmax_cross_entropy_with_integer_labels(
            scores.tags_BWT, batch["tags"][:, :-1]
        )
        total = hinge_B.sum() + jnp.where(is_word_BW[:, :-1], tagging_BW, 0).sum()
        return Term(total, is_word_BW.sum())

    def answers(self, scores: Chart, batch: Batch) -> tuple[jax.Array, jax.Array]:
        return self._best(scores, batch), scores.tags_BWT.argmax(-1)

    def decode(self, item: Item, answered: Answered) -> Prediction:
        """Parts of speech that came with the input are kept, as EVALB needs them to be."""
        settings, chains, tags = self.settings, [], []  # type: ignore[var-annotated]
        for instance, (spans_S3, tags_W) in answered:
            for start, end, label in spans_S3[spans_S3[:, 2] > 0].tolist():
                chains.append(Span(start + len(tags), end + len(tags), str(settings.labels[label])))
            tags += [settings.tags[index] for index in tags_W[: len(instance.parts.last_pieces)]]
        tree = Tree(item.texts, tuple(item.detail or tags), from_chains(chains), settings.root)
        return {"words": list(item.texts), "tree": tree.brackets()}

    @property
    def metrics(self) -> tuple[str, ...]:
        return "f1", "precision", "recall", "exact_match"

    def measure(self, items: Sequence[Item], predictions: Sequence[Prediction]) -> dict[str, Any]:
        found = (read_tree(prediction["tree"], "a prediction") for prediction in predictions)
        return bracket_f1(zip((item.gold for item in items), found, strict=True))
