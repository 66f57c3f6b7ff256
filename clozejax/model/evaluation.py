"""Measuring a model: by its task's metrics, as a search engine, or by its loss on text."""

import collections
import functools
from collections.abc import Mapping, Sequence

from clozejax.disk.cache import cache_root
from clozejax.errors import InputError
from clozejax.io.options import ReadOptions
from clozejax.io.source import Data, Source
from clozejax.io.streams import Stream
from clozejax.model.backend import Backend
from clozejax.model.predicting import with_by_file
from clozejax.model.results import Score
from clozejax.model.scoring import Scorer
from clozejax.model.texts import Text, texts_in
from clozejax.retrieval.collection import is_judged, read_collection
from clozejax.tasks.metrics import Report
from clozejax.tasks.splits import sources_of_split
from clozejax.text.pooling_config import PoolingConfig


def task_metrics(
    backend: Backend,
    inputs: Sequence[tuple[Data, list[Source]]],
    options: ReadOptions,
    pooling: PoolingConfig,
    task: str | None,
    max_length: int | None,
    null_threshold: float | None,
) -> Report | None:
    """Measures a fine-tuned model or an embedding, and returns None for text to score."""
    config, sources = backend.saved.config, [x for _, sources in inputs for x in sources]
    if not task and config.task:
        task = config.task.name
    elif not task and config.pooling and not config.objective:
        task = "embed"
    if config.task and task != "embed":
        predictor = backend.predictor.changed(task, max_length, null_threshold)
    else:
        predictor = backend.embedding_predictor(pooling).changed(None, max_length, null_threshold)
        if is_judged(sources, options):
            searcher = backend.searcher(pooling, cache_root())
            return searcher.evaluate(read_collection(sources, options), options.depth)
        if task != "embed":
            return None
    reader = predictor.reader(options, labelled=True)
    chosen = [x for data, sources in inputs for x in sources_of_split(data, sources, reader)]
    return predictor.evaluate(reader.read(chosen))


def _loss_sums(score: Score) -> dict[str, float]:
    return {
        "examples": 1 if score.tokens else 0,
        "tokens": len(score.tokens),
        "counted_tokens": score.counted_tokens,
        "characters": score.characters,
        "nats": -score.charged_pll,
    }


def text_streams(sources: Sequence[Source], options: ReadOptions) -> dict[str, Stream[Text]]:
    """Returns the texts of each source, by its name. Files are checked whole."""
    read = functools.partial(texts_in, options=options)
    return {x.name: Stream(x.name, [x], read, Text.characters).checked() for x in sources}


def text_loss(scorer: Scorer, streams: Mapping[str, Stream[Text]]) -> Report:
    """Returns the mean loss of the texts, in nats for each token and for each character."""

    def summary(sums: Mapping[str, float]) -> Report:
        return {
            "examples": sums["examples"],
            "tokens": sums["tokens"],
            "loss": sums["nats"] / sums["counted_tokens"],
            "loss_per_character": sums["nats"] / sums["characters"],
            "conditioning": scorer.conditioning,
        }

    overall, by_file = collections.Counter[str](), {}
    for name, stream in streams.items():
        sums = collections.Counter[str]()
        for group in stream.groups():
            for score in scorer.score([x.text for x in group], [x.context for x in group]):
                sums.update(_loss_sums(score))
        if not sums["tokens"]:
            raise InputError(f"{name} holds no text.")
        overall.update(sums)
        by_file[name] = summary(sums)
    return with_by_file(summary(overall), by_file)
