"""Constituency parsing: span scores, CKY, and a hinge loss with a Hamming cost."""

import dataclasses
import functools
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from clozejax.layers.architecture import Batch
from clozejax.problem import Term
from clozejax.tasks.heads import Head
from clozejax.tasks.metrics import Metrics, Report
from clozejax.tasks.parse.cky import best_trees
from clozejax.tasks.parse.evalb import bracket_f1
from clozejax.tasks.parse.head import Chart, ChartHead
from clozejax.tasks.parse.reader import ParseExample, ParseReader, trees_of
from clozejax.tasks.settings import TaskSettings
from clozejax.tasks.task import (
    Instance,
    Outputs,
    Prediction,
    Task,
    TaskDefaults,
    Writer,
    word_fields,
)
from clozejax.text.template import Row
from clozejax.text.tokenizer import Tokenizer
from clozejax.text.trees import Span, Tree, from_chains, read_tree
from clozejax.text.words import encode_words

log = logging.getLogger(__name__)


def write_brackets(
    settings: TaskSettings, results: Iterable[tuple[ParseExample, Prediction]], first: int = 0
) -> Iterator[str]:
    return (prediction["tree"] for _, prediction in results)


class ParseMetrics(Metrics["Parse", ParseExample]):
    names = ("f1", "precision", "recall", "exact_match")

    def compute(
        self, examples: Sequence[ParseExample], predictions: Sequence[Prediction]
    ) -> Report:
        predicted = (read_tree(prediction["tree"], "a prediction") for prediction in predictions)
        return bracket_f1(zip(trees_of(examples), predicted, strict=True))


class _Segment(NamedTuple):
    """A sentence, or as much of one as a sequence holds."""

    ids: np.ndarray
    last_tokens: np.ndarray
    """The last token of each word, which stands for it."""
    spans: list[tuple[int, int, int]]
    tags: list[int]


class Parse(Task[ParseExample]):
    reader = ParseReader
    metrics = ParseMetrics
    heads: ClassVar[Mapping[str, type[Head]]] = {"chart": ChartHead}
    defaults = TaskDefaults(lr_multiplier=2.0)
    writers: ClassVar[Mapping[str, Writer]] = {"brackets": Writer(write_brackets)}
    echoed = ("words",)

    @classmethod
    def configure(cls, settings: TaskSettings, examples: Sequence[ParseExample]) -> TaskSettings:
        trees = trees_of(examples)
        chains = sorted({span.label for tree in trees for span in tree.chains()})
        tags = tuple(sorted({tag for tree in trees for tag in tree.tags}))
        log.info("%d labels and unary chains, and %d parts of speech.", len(chains), len(tags))
        return dataclasses.replace(settings, labels=("", *chains), tags=tags, root=trees[0].root)

    @property
    def num_outputs(self) -> int:
        return len(self.settings.labels)

    @property
    def head(self) -> Head:
        return super().head.clone(tags=len(self.settings.tags))

    @functools.cached_property
    def _indices(self) -> list[dict[Any, int]]:
        """The index of each label, and that of each part of speech."""
        both = (self.settings.labels, self.settings.tags)
        return [{name: index for index, name in enumerate(names)} for names in both]

    def _segments(
        self, tree: Tree | None, ids: np.ndarray, starts: np.ndarray
    ) -> Iterator[_Segment]:
        """Splits a sentence to fit. A chain that training never saw counts as no constituent."""
        (labels, tags), room = self._indices, self.template.room(self.settings.max_length)
        chains = tree.chains() if tree else []
        tag_ids = [tags.get(tag, 0) for tag in tree.tags] if tree else []
        ends, first = np.append(starts[1:], len(ids)), 0
        while first < len(starts):
            last = max(int(np.searchsorted(ends, starts[first] + room, "right")), first + 1)
            segment_ids = ids[starts[first] : ends[last - 1]][:room]
            inside = (span for span in chains if first <= span.start and span.end <= last)
            spans = [(a - first, b - first, labels.get(label, 0)) for a, b, label in inside]
            last_tokens = np.minimum(ends[first:last] - starts[first], room) - 1
            yield _Segment(segment_ids, last_tokens, spans, tag_ids[first:last])
            first = last

    def encode(self, tokenizer: Tokenizer, examples: Sequence[ParseExample]) -> list[Instance]:
        encoded = encode_words(tokenizer, [example.texts for example in examples])
        pairs = zip(examples, encoded, strict=True)
        sentences = [list(self._segments(example.tree, *words)) for example, words in pairs]
        if long := sum(len(segments) > 1 for segments in sentences):
            log.warning(
                "%d sentence(s) have over %d tokens, and are parsed in separate parts.",
                *(long, self.settings.max_length),
            )
        return [
            Instance(index, self.template.length([segment.ids]), segment)
            for index, segments in enumerate(sentences)
            for segment in segments
        ]

    def row(self, inputs: _Segment, length: int) -> Row:
        sequence = self.template.lay_out([inputs.ids])
        spans, tags = np.zeros((2 * length, 3), np.int32), np.zeros(length, np.int32)
        spans[: len(inputs.spans)] = np.reshape(inputs.spans, (-1, 3))
        tags[: len(inputs.tags)] = inputs.tags
        words = word_fields(inputs.last_tokens + sequence.real.argmax(), length)
        return self.template.pad(sequence, length) | words | {"spans": spans, "tags": tags}

    def _best_tree(
        self, chart: Chart, batch: Batch, true_BPP: jax.Array | None = None
    ) -> jax.Array:
        """Returns [B, S, 3]: the best tree's spans. With `true_BPP`, wrong labels gain 1."""
        chart = jax.lax.stop_gradient(chart)
        posts = chart.posts_BPD.shape[1]
        starts, ends = np.triu_indices(posts, 1)
        scores_BSC = chart.scores(chart.posts_BPD[:, starts], chart.posts_BPD[:, ends])
        if true_BPP is not None:
            scores_BSC += true_BPP[:, starts, ends, None] != np.arange(self.num_outputs)
        index_PP = np.zeros((posts, posts), np.int32)
        index_PP[starts, ends] = np.arange(len(starts))
        spans_BS2 = best_trees(scores_BSC.max(-1)[:, index_PP], batch["is_word"].sum(-1))
        index_BS = jnp.asarray(index_PP)[spans_BS2[..., 0], spans_BS2[..., 1]]
        labels_BS = jnp.take_along_axis(scores_BSC, index_BS[..., None], 1).argmax(-1)
        return jnp.concatenate([spans_BS2, (labels_BS * (spans_BS2[..., 1] > 0))[..., None]], -1)

    def loss_term(self, logits: Chart, batch: Batch) -> Term:
        """The search has no gradient, so only the two trees' spans are scored with one."""
        rows, posts = logits.posts_BPD.shape[:2]
        true_BS3, row_B1, is_word_BW = batch["spans"], jnp.arange(rows)[:, None], batch["is_word"]
        true_BPP = jnp.zeros((rows, posts, posts), int)
        true_BPP = true_BPP.at[row_B1, true_BS3[..., 0], true_BS3[..., 1]].set(true_BS3[..., 2])
        rival_BS3 = self._best_tree(logits, batch, true_BPP)
        is_wrong_BS = true_BPP[row_B1, rival_BS3[..., 0], rival_BS3[..., 1]] != rival_BS3[..., 2]
        cost_B = is_wrong_BS.sum(1)
        hinge_B = jax.nn.relu(logits.total(rival_BS3) + cost_B - logits.total(true_BS3))
        tagging_BW = optax.softmax_cross_entropy_with_integer_labels(
            logits.tags_BWT, batch["tags"][:, :-1]
        )
        total = hinge_B.sum() + jnp.where(is_word_BW[:, :-1], tagging_BW, 0).sum()
        return Term(total, is_word_BW.sum())

    def outputs(self, logits: Chart, batch: Batch) -> tuple[jax.Array, jax.Array]:
        return self._best_tree(logits, batch), logits.tags_BWT.argmax(-1)

    def decode(self, example: ParseExample, outputs: Outputs) -> Prediction:
        """Parts of speech that came with the input are kept, as EVALB needs them to be."""
        settings, chains, tags = self.settings, list[Span](), list[str]()
        for instance, (spans_S3, tags_W) in outputs:
            for start, end, label in spans_S3[spans_S3[:, 2] > 0].tolist():
                chains.append(Span(start + len(tags), end + len(tags), str(settings.labels[label])))
            tags += [settings.tags[index] for index in tags_W[: len(instance.inputs.last_tokens)]]
        tree = Tree(example.texts, tuple(example.tags or tags), from_chains(chains), settings.root)
        return {"words": list(example.texts), "tree": tree.brackets()}
