"""Finds out what a run would read, without a model or a tokenizer."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from clozejax.io.detect import detect
from clozejax.io.notes import Notes
from clozejax.io.options import ReadOptions
from clozejax.io.source import Source
from clozejax.runs.corpora import corpus_of
from clozejax.runs.finetuning import task_data_of
from clozejax.spec.keys import RunSpec

_SHOWN = 5
_CORPUS_CHARACTERS = 2**25
"""No more of a corpus is read, so that a huge one takes seconds too."""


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
    corpus = corpus_of(spec, "data.train", notes)
    texts, left = [], _CORPUS_CHARACTERS
    size = f"{len(corpus.sources):,} file(s) of {corpus.size:,} bytes"
    notes.add(
        f"The corpus has {size}. An example is a {'line' if corpus.by_line else 'paragraph'}."
    )
    has_fields = detect(corpus.sources[0], corpus.options).has_fields
    for passage in corpus:
        texts.append(passage.text)
        # Each example costs time too, however short it is.
        if (left := left - len(passage.text) - 40) < 0:
            notes.add(f"Only the first {len(texts):,} examples were read. There may be many more.")
            break
    return {
        "examples": len(texts),
        "complete": left >= 0,
        "formats": _formats(corpus.sources, corpus.options),
        "columns": {"text": spec.data.text_column or "text"} if has_fields else {},
        "labels": {},
        "lengths": _lengths(texts),
        "records": [{"text": text} for text in texts[:_SHOWN]],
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
