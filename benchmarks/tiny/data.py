"""Made-up data sets, with the names and the formats of those in docs/results.md.

Every sentence has seven tokens, so that a run compiles its step for only one sequence length.
"""

import itertools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

SOUNDS = {"cat": "purrs", "dog": "barks", "cow": "moos", "owl": "hoots"}
PLACES = ("barn", "river", "hill", "road", "gate", "wood")


class Fact(NamedTuple):
    """What one sentence says. Each data set is a view of these."""

    animal: str
    place: str

    @property
    def words(self) -> list[str]:
        return ["The", self.animal, SOUNDS[self.animal], "by", "the", self.place, "."]

    @property
    def text(self) -> str:
        return " ".join(self.words[:-1]) + "."

    @property
    def mistaken(self) -> str:
        return self.text.replace(" by ", " the ")

    @property
    def is_pet(self) -> bool:
        return self.animal in ("cat", "dog")


FACTS = [Fact(animal, place) for place, animal in itertools.product(PLACES, SOUNDS)]
TRAIN, VALID = FACTS[:16], FACTS[16:]
SENTENCES = [fact.text for fact in FACTS]
Files = dict[str, str]


def _lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _jsonl(records: Iterable[Any]) -> str:
    return _lines(map(json.dumps, records))


def _text() -> Files:
    paragraphs = [" ".join(pair) for pair in itertools.pairwise(SENTENCES)]
    return {
        "text/train/novels/first.txt": "\n\n".join(paragraphs * 8),
        "text/train/wikipedia/articles.jsonl": _jsonl({"text": text} for text in paragraphs * 4),
        "text/valid/novels/second.txt": "\n\n".join(paragraphs[:4]),
        "text/valid/novels/third.txt": "\n\n".join(paragraphs[4:8]),
        "text/valid/wikipedia/articles.jsonl": _jsonl([{"text": _lines(paragraphs[8:16])}]),
        "blimp/pairs.jsonl": _jsonl(
            {"sentence_good": fact.text, "sentence_bad": fact.mistaken} for fact in FACTS
        ),
    }


def _nbest() -> Files:
    lists = []
    for index, fact in enumerate(VALID):
        hypotheses = [{"text": fact.mistaken, "score": -1.0}, {"text": fact.text, "score": -1.1}]
        lists.append({"id": f"{index}-0-0", "hypotheses": hypotheses, "reference": fact.text})
    return {"asr-nbest/no-lm/dev_other.jsonl": _jsonl(lists)}


def _errors() -> Files:
    """Marks the fourth word of each sentence as a mistake, in REALEC's format and in M2."""
    realec, m2 = [], []
    for fact in VALID:
        words = [*fact.words[:3], "the", *fact.words[4:]]
        realec.append(_lines(map("\t".join, zip(words, "ccciccc", strict=True))))
        m2.append(f"S {' '.join(words)}\nA 3 4|||R:PREP|||by|||REQUIRED|||-NONE-|||0\n")
    return {"errors/realec.tsv": "\n".join(realec), "errors/cweb-g-dev.m2": "\n".join(m2)}


def _sst2(facts: Sequence[Fact]) -> str:
    return _lines(["sentence\tlabel", *(f"{fact.text}\t{fact.is_pet:d}" for fact in facts)])


def _stsb(facts: Sequence[Fact]) -> str:
    rows = ["sentence1\tsentence2\tscore"]
    for fact in facts:
        score = 5.0 if fact.animal == "cat" else 1.5
        rows.append(f"{fact.text}\t{Fact('cat', fact.place).text}\t{score}")
    return _lines(rows)


def _conll(facts: Sequence[Fact]) -> str:
    tags = ["O", "B-animal", "O", "O", "B-place", "I-place", "O"]
    return "\n".join(_lines(map("\t".join, zip(x.words, tags, strict=True))) for x in facts)


def _trees(facts: Sequence[Fact]) -> str:
    tree = "(ROOT (S (NP (DT {}) (NN {})) (VP (VBZ {}) (PP (IN {}) (NP (DT {}) (NN {})))) (. {})))"
    return _lines(tree.format(*fact.words) for fact in facts)


def _race(facts: Sequence[Fact]) -> str:
    question = {"questions": ["The animal?"], "options": [list(SOUNDS)]}
    letters = dict(zip(SOUNDS, "ABCD", strict=True))
    return _jsonl({"article": x.text, "answers": [letters[x.animal]]} | question for x in facts)


def _squad(facts: Sequence[Fact]) -> str:
    paragraphs = []
    for fact in facts:
        answer = {"text": fact.animal, "answer_start": len("The ")}
        questions = [
            {"id": "-".join(fact), "question": "The animal?", "answers": [answer]},
            {"id": "-".join([*fact, "none"]), "question": "The day?", "answers": []},
        ]
        paragraphs.append({"context": fact.text, "qas": questions})
    return json.dumps({"data": [{"title": "Animals", "paragraphs": paragraphs}]})


def _intents(facts: Sequence[Fact]) -> str:
    return _jsonl(
        {"text": x.text, "labels": [x.animal, "pet" if x.is_pet else "wild"]} for x in facts
    )


def _labelled() -> Files:
    files = {
        "classification/banking77/train.csv": _lines(
            ["text,category", *(f"{fact.text},{fact.animal}" for fact in FACTS)]
        ),
        "pairs/snli-triplets.jsonl": _jsonl(
            {"anchor": fact.text, "positive": fact.mistaken, "negative": other.text}
            for fact, other in itertools.pairwise(FACTS)
        ),
    }
    for write, train, valid in (
        (_sst2, "glue/SST-2/train.tsv", "glue/SST-2/dev.tsv"),
        (_stsb, "glue/STS-B/train.tsv", "glue/STS-B/dev.tsv"),
        (_conll, "ner/wnut17/wnut17train.conll", "ner/wnut17/emerging.dev.conll"),
        (_trees, "trees/gum/train.ptb", "trees/gum/dev.ptb"),
        (_race, "multiple-choice/race/train/1.jsonl", "multiple-choice/race/dev/1.jsonl"),
        (_squad, "qa/squad2/train.json", "qa/squad2/dev.json"),
        (_intents, "classification/nlupp/train.jsonl", "classification/nlupp/test.jsonl"),
    ):
        files |= {train: write(TRAIN), valid: write(VALID)}
    return files


def _cranfield() -> Files:
    """Has a topic for each place, numbered on both sides of 120, where `tasks` splits them."""
    topics = dict(enumerate(PLACES, 117))
    numbered = list(enumerate(FACTS, 1))
    return {
        "ranking/cranfield/cran.all.1400.xml": _lines(
            f"<doc>\n<docno>{number}</docno>\n<text>{fact.text}</text>\n</doc>"
            for number, fact in numbered
        ),
        "ranking/cranfield/cran.qry.xml": _lines(
            f"<top>\n<num>{topic}</num>\n<title>the cat by the {place}</title>\n</top>"
            for topic, place in topics.items()
        ),
        "ranking/cranfield/cranqrel.trec.txt": _lines(
            f"{topic} 0 {number} 1"
            for topic, place in topics.items()
            for number, fact in numbered
            if fact == Fact("cat", place)
        ),
    }


def write_data(folder: Path) -> None:
    for name, content in (_text() | _nbest() | _errors() | _labelled() | _cranfield()).items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8")
