"""Finds and reads the data sets under `--data` that several benchmarks use."""

import itertools
import json
import random
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from clozejax.corpus.corpus import Corpus
from clozejax.io.options import ReadOptions
from clozejax.retrieval.entries import Entry, read_entries
from clozejax.text.sentences import sentence_ends


class Splits(NamedTuple):
    """A data set's training and validation files, relative to `--data`."""

    train: str
    valid: str

    def overrides(self, data: Path) -> dict[str, Any]:
        return {"data.train": str(data / self.train), "data.valid": str(data / self.valid)}


TEXT = Splits("text/train", "text/valid")
SST2 = Splits("glue/SST-2/train.tsv", "glue/SST-2/dev.tsv")
STSB = Splits("glue/STS-B/train.tsv", "glue/STS-B/dev.tsv")
WNUT17 = Splits("ner/wnut17/wnut17train.conll", "ner/wnut17/emerging.dev.conll")
GUM = Splits("trees/gum/train.ptb", "trees/gum/dev.ptb")
RACE = Splits("multiple-choice/race/train", "multiple-choice/race/dev")
BANKING77 = "classification/banking77/train.csv"
CRANFIELD = "ranking/cranfield"


def read_jsonl(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def split_sentences(text: str) -> list[str]:
    text = " ".join(text.split())
    bounds = [0, *sentence_ends(text), len(text)]
    return [text[start:end].strip() for start, end in itertools.pairwise(bounds)]


def held_out_sentences(data: Path, count: int) -> list[str]:
    """Returns the start of a fixed shuffle of the held-out novels' and articles' sentences."""
    corpus = Corpus.of(f"{data}/text/valid/novels,{data}/text/valid/wikipedia")
    sentences = (sentence for passage in corpus for sentence in split_sentences(passage.text))
    distinct = [text for text in dict.fromkeys(sentences) if 3 <= len(text.split()) <= 60]
    return random.Random(0).sample(distinct, len(distinct))[:count]


def held_out_file(data: Path, folder: Path) -> Path:
    """Writes sentences on which `evaluate` gives any model's loss for one hidden token."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "held-out.txt"
    path.write_text("\n".join(held_out_sentences(data, 500)), encoding="utf-8")
    return path


def held_out_prose(data: Path) -> dict[str, list[str]]:
    """Returns the held-out articles' paragraphs, and the held-out novels."""
    valid = data / TEXT.valid
    articles = (x["text"] for path in sorted(valid.glob("wikipedia/*")) for x in read_jsonl(path))
    return {
        "Wikipedia": [x for text in articles for x in text.splitlines() if x.endswith(".")],
        "novels": [path.read_text(encoding="utf-8") for path in sorted(valid.glob("novels/*"))],
    }


def sample_sentences(texts: Iterable[str]) -> list[str]:
    """Returns a fixed sample of up to 100 sentences of 6 to 40 words."""
    sentences = [x for text in texts for x in split_sentences(text) if 6 <= len(x.split()) <= 40]
    return random.Random(0).sample(sentences, min(len(sentences), 100))


def cranfield_documents(data: Path) -> list[Entry]:
    return list(read_entries(str(data / CRANFIELD), "documents", ReadOptions()))


def split_by_speaker(lists: Sequence[Any]) -> list[list[Any]]:
    """Splits LibriSpeech's n-best lists in two, with every other speaker in each half."""

    def speaker(nbest: Any) -> str:
        return nbest.id.split("-")[0]

    speakers = sorted(set(map(speaker, lists)))
    return [[x for x in lists if speaker(x) in speakers[half::2]] for half in (0, 1)]
