"""Finds out what a run would read, without training."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from clozejax.corpus.examples import LONGEST_EXAMPLE
from clozejax.io.detect import detect
from clozejax.io.notes import Notes
from clozejax.io.options import ReadOptions
from clozejax.io.source import Source
from clozejax.runs.corpora import sources_of
from clozejax.runs.finetuning import task_data_of
from clozejax.spec.keys import RunSpec
from clozejax.tools import corpus_preview

_SHOWN = 5
_MANY_EPOCHS = 5


def _spread(lengths: Sequence[int]) -> dict[str, int]:
    marks = np.percentile(lengths, [0, 50, 95, 100], method="nearest").tolist()
    return dict(zip(("min", "median", "p95", "max"), marks, strict=True))


def _lengths(texts: Sequence[str]) -> dict[str, Any]:
    words, characters = [len(text.split()) for text in texts], list(map(len, texts))
    return {"words": _spread(words), "characters": _spread(characters)}


def _formats(sources: Sequence[Source], options: ReadOptions) -> dict[str, int]:
    """Counts the sources that were read in each format."""
    formats = (options.notes.formats.get(x.name) or detect(x, options) for x in sources)
    return dict(collections.Counter(map(str, formats)))


def _of_corpus(spec: RunSpec, notes: Notes) -> dict[str, Any]:
    corpora = sources_of(spec, "data.train", notes)
    sources = [source for corpus in corpora.values() for source in corpus.sources]
    options, unit = spec.data.read_options(notes), spec.data.examples.replace("block", "paragraph")
    size = f"{len(sources):,} file(s), of {sum(source.size for source in sources):,} bytes in all"
    notes.add(f"The corpus has {size}. An example is a {unit}.")
    budget = corpus_preview.CORPUS_CHARACTERS // len(corpora)
    starts = {name: corpus_preview.read_start(corpus, budget) for name, corpus in corpora.items()}
    texts = [text for start in starts.values() for text in start.examples]
    if not (is_complete := all(start.is_complete for start in starts.values())):
        notes.add(f"Only the first {len(texts):,} examples were read. There may be many more.")
    estimates = corpus_preview.describe_sources(spec, starts)
    for estimate in estimates:
        if (estimate["epochs"] or 0) > _MANY_EPOCHS:
            notes.add(
                f"The run would read {estimate['name']} about {estimate['epochs']:,.0f} times, and "
                "may overfit it. If the validation loss rises, train on more text or for less long."
            )
    has_fields = detect(sources[0], options).has_fields
    return {
        "examples": len(texts),
        "complete": is_complete,
        "sources": estimates,
        "formats": _formats(sources, options),
        "columns": {"text": spec.data.text_column or "text"} if has_fields else {},
        "labels": {},
        "lengths": _lengths(texts),
        "records": [{"text": text[: LONGEST_EXAMPLE * 2]} for text in texts[:_SHOWN]],
    }


def _of_task(spec: RunSpec, notes: Notes) -> dict[str, Any]:
    data = task_data_of(spec, notes)
    columns = {role: getattr(data.columns, role) for role in ("text", "pair", "label")}
    for name, examples in data.valid.items():
        notes.add(f"{name} has {len(examples):,} examples to validate on.")
    return {
        "examples": len(data.train),
        "complete": True,
        "formats": _formats(data.sources["data.train"], data.reader.options),
        "columns": {role: name for role, name in columns.items() if name},
        "labels": {str(label): n for label, n in data.reader.label_counts(data.train).items()},
        "lengths": _lengths([" ".join(example.texts) for example in data.train]),
        "records": data.reader.describe(data.train[:_SHOWN]),
    }


def preview(spec: RunSpec) -> dict[str, Any]:
    """Describes `data.train` before any is held out. It refuses what a run would refuse."""
    notes = Notes(logged=False)
    fields = _of_corpus(spec, notes) if spec.pretrains else _of_task(spec, notes)
    skipped = {"skipped": notes.skipped.total(), "skipped_by_reason": dict(notes.skipped)}
    return fields | skipped | {"notes": list(notes.messages)}
