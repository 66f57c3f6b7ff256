"""What a run would read, found without a model or a tokenizer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from clozejax.corpus.corpus import Corpus
from clozejax.corpus.python_docs import located
from clozejax.disk.paths import size_of
from clozejax.io.notes import Notes
from clozejax.io.records import has_fields
from clozejax.spec.keys import RunSpec
from clozejax.tasks import TASKS
from clozejax.tasks.data import label_counts, read_given, task_records

_SHOWN = 5
_CORPUS_CHARACTERS = 2**25
"""No more of a corpus is read, so that a huge one takes seconds too."""


def _spread(lengths: Sequence[int]) -> dict[str, int]:
    marks = np.percentile(lengths, [0, 50, 95, 100], method="nearest").tolist()
    return dict(zip(("min", "median", "p95", "max"), marks, strict=True))


def _lengths(texts: Sequence[str]) -> dict[str, Any]:
    words, characters = [len(text.split()) for text in texts], list(map(len, texts))
    return {"words": _spread(words), "characters": _spread(characters)}


def _of_corpus(spec: RunSpec, notes: Notes) -> dict[str, Any]:
    corpus = Corpus.of(located(spec.data.train, spec.data.cache), spec.data, notes)
    texts, left = [], _CORPUS_CHARACTERS
    size = f"{len(corpus.files):,} file(s) of {sum(map(size_of, corpus.files)):,} bytes"
    notes.add(
        f"The corpus has {size}. An example is a {'line' if corpus.by_line else 'paragraph'}."
    )
    for passage in corpus:
        texts.append(passage.text)
        # Each example costs time too, however short it is.
        if (left := left - len(passage.text) - 40) < 0:
            notes.add(f"Only the first {len(texts):,} examples were read. There may be many more.")
            break
    return {
        "examples": len(texts),
        "complete": left >= 0,
        "columns": {"text": corpus.text_column} if has_fields(corpus.files[0]) else {},
        "labels": {},
        "lengths": _lengths(texts),
        "records": [{"text": text} for text in texts[:_SHOWN]],
    }


def _of_task(spec: RunSpec, notes: Notes) -> dict[str, Any]:
    kind = TASKS[spec.task.name]
    given = read_given(kind, spec.data, spec.task.multi_label, notes)
    columns = {role: getattr(given.columns, role) for role in ("text", "pair", "label")}
    for name, items in given.valid.items():
        notes.add(f"{name} has {len(items):,} examples to validate on.")
    return {
        "examples": len(given.train),
        "complete": True,
        "columns": {role: name for role, name in columns.items() if name},
        "labels": {str(label): n for label, n in label_counts(kind, given.train).items()},
        "lengths": _lengths([" ".join(item.texts) for item in given.train]),
        "records": task_records(kind, given.train[:_SHOWN]),
    }


def preview(spec: RunSpec) -> dict[str, Any]:
    """Of `data.train`, before any of it is held out. It refuses what reading for a run refuses."""
    notes = Notes(logged=False)
    found = (_of_corpus if spec.pretrains else _of_task)(spec, notes)
    skipped = {"skipped": notes.skipped.total(), "skipped_by_reason": dict(notes.skipped)}
    return found | skipped | {"notes": list(notes.said)}
