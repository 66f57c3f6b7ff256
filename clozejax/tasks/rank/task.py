"""Ranking documents for a query: a cross-encoder, or kernel pooling over frozen features."""

import collections
import operator
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import jax
import numpy as np
import optax

from clozejax.errors import InputError
from clozejax.layers.architecture import Batch
from clozejax.problem import Term
from clozejax.retrieval.metrics import ranking_metrics
from clozejax.retrieval.trec import run_line, trec_order
from clozejax.tasks.heads import Head, MeanHead, PooledHead
from clozejax.tasks.metrics import Metrics, Report
from clozejax.tasks.rank.head import LONGEST_QUERY, KernelPooling
from clozejax.tasks.rank.reader import RankExample, RankReader
from clozejax.tasks.settings import TaskSettings
from clozejax.tasks.task import (
    Instance,
    Outputs,
    Prediction,
    Task,
    TaskDefaults,
    Writer,
    is_example,
    sum_losses,
    token_ids,
    truncate,
)
from clozejax.text.template import Row
from clozejax.text.tokenizer import Tokenizer


def write_trec(
    settings: TaskSettings, results: Iterable[tuple[RankExample, Prediction]], first: int = 0
) -> Iterator[str]:
    run: dict[str, dict[str, float]] = collections.defaultdict(dict)
    for example, prediction in results:
        if not re.fullmatch(r"\S+ \S+", f"{example.query_id} {example.doc_id}"):
            where = example.record.where
            raise InputError(f"{where}: a run needs a query_id and a doc_id, unspaced.")
        run[example.query_id][example.doc_id] = prediction["score"]
    for query_id, scores in run.items():
        for rank, doc_id in enumerate(trec_order(scores), 1):
            yield run_line(query_id, doc_id, rank, scores[doc_id])


class RankMetrics(Metrics["Rank", RankExample]):
    names = ("ndcg@20", "map", "mrr")

    def compute(self, examples: Sequence[RankExample], predictions: Sequence[Prediction]) -> Report:
        run, first_stage, judgments = (collections.defaultdict[str, Any](dict) for _ in range(3))
        for example, prediction in zip(examples, predictions, strict=True):
            # Files that are measured together may each have a query 1.
            query = f"{example.query_id}\t{example.texts[0]}"
            run[query][example.doc_id] = prediction["score"]
            if example.judgments is None:
                judgments[query][example.doc_id] = example.grade
            else:
                judgments[query] = example.judgments
                first_stage[query][example.doc_id] = example.record.fields["first_stage"]
        report: Report = {"queries": len(run)} | ranking_metrics(run, judgments)
        if first_stage:
            report["first_stage"] = ranking_metrics(first_stage, judgments)
        return report


class Rank(Task[RankExample]):
    """The score is the log-odds that the document is relevant."""

    reader = RankReader
    metrics = RankMetrics
    heads: ClassVar[Mapping[str, type[Head]]] = {
        "linear": PooledHead,
        "mean": MeanHead,
        "kernels": KernelPooling,
    }
    defaults = TaskDefaults(preset={"train.batch_size": 16, "data.depth": 30})
    writers: ClassVar[Mapping[str, Writer]] = {
        "trec": Writer(write_trec, together=operator.attrgetter("query_id"))
    }
    echoed = ("query_id", "doc_id")
    takes_one_output = True
    num_outputs, num_texts = 1, 2

    @classmethod
    def configure(cls, settings: TaskSettings, examples: Sequence[RankExample]) -> TaskSettings:
        if len({example.grade > 0 for example in examples}) < 2:
            raise InputError("data.train needs both relevant documents and others (label 0).")
        return settings

    def encode(self, tokenizer: Tokenizer, examples: Sequence[RankExample]) -> list[Instance]:
        # Kernel pooling reads the two texts apart, which takes at most one more special token.
        extra = 1 if self.settings.head == "kernels" else 0
        whole = [[ids] for ids in token_ids(tokenizer, examples)]
        pairs = truncate(self.template, whole, self.settings.max_length - extra)
        return [
            Instance(index, self.template.length(ids) + extra, (ids, examples[index].grade > 0))
            for index, (ids,) in enumerate(pairs)
        ]

    def row(self, inputs: tuple[list[np.ndarray], bool], length: int) -> Row:
        (query, document), is_relevant = inputs
        if self.settings.head == "kernels":
            apart = [self.template.lay_out([ids]) for ids in (query[:LONGEST_QUERY], document)]
            row = self.template.pack(apart, length)
        else:
            row = self.template.pad(self.template.lay_out([query, document]), length)
        return row | {"target": np.array(is_relevant, np.float32)}

    def loss_term(self, logits: jax.Array, batch: Batch) -> Term:
        losses_B = optax.sigmoid_binary_cross_entropy(logits[:, 0], batch["target"])
        return sum_losses(losses_B, is_example(batch))

    def decode(self, example: RankExample, outputs: Outputs) -> Prediction:
        ids = {name: example.record.optional(name) for name in self.echoed}
        return ids | {"score": self.settings.activate(float(outputs[0][1][0]))}
