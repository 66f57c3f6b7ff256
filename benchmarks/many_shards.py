"""Gives a small corpus as many shards as a large one has."""

import contextlib
from pathlib import Path
from unittest import mock

from clozejax.corpus.corpus import Corpus


def passages_of(corpus: str | Path) -> list[str]:
    return [passage.text for passage in Corpus.of(str(corpus))]


def write_files(passages: list[str], folder: Path, files: int, copies: int = 1) -> Path:
    """Cuts a text, in its order, into files of about equal size. Each copy has its own words."""
    folder.mkdir(parents=True, exist_ok=True)
    total, seen = sum(map(len, passages)), 0
    by_file: dict[int, list[str]] = {}
    for passage in passages:
        by_file.setdefault(seen * files // total, []).append(passage)
        seen += len(passage)
    for copy, letter in enumerate("qzxjkvbywg"[:copies]):
        for number, texts in by_file.items():
            path, text = folder / f"{copy}-{number:04}.txt", "\n\n".join(texts)
            path.write_text(f"{text.replace(letter, 'q')}\n", encoding="utf-8")
    return folder


def a_shard_for_each_file() -> contextlib.AbstractContextManager[int]:
    """Within this, each file is tokenised as a part of its own, and so is a shard."""
    return mock.patch("clozejax.runs.corpora.PART_BYTES", 1)
