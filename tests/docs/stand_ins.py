"""Made-up files and tiny random models, under the names that the manual's examples use."""

import csv
import dataclasses
import json

import clozejax
from clozejax.families import build_encoder, family_of
from clozejax.objectives import ObjectiveSettings, build_objective
from clozejax.store.saved import ModelConfig, SavedModel
from clozejax.tasks import TASKS
from clozejax.tasks.settings import TaskSettings
from clozejax.text.vocabulary import train_tokenizer
from tests import samples
from tests.tasks import sets

# The task of each one's head. Without one, it predicts masked words.
HUB = {
    "google/bert_uncased_L-2_H-128_A-2": None,
    "distilbert/distilbert-base-uncased": None,
    "sentence-transformers/all-MiniLM-L6-v2": None,
    "cross-encoder/ms-marco-MiniLM-L6-v2": TaskSettings("rank", 64),
    "cross-encoder/nli-MiniLM2-L6-H768": TaskSettings(
        "classify", 64, ("contradiction", "entailment", "neutral")
    ),
}


def write_models(folder):
    """As Hugging Face folders, so that they are read as the real ones are."""
    readme = (samples.ROOT / "README.md").read_text(encoding="utf-8")
    tokenizer = train_tokenizer([samples.prose(200), readme], "wordpiece", 400, True)
    shape = samples.architecture("bert", vocab_size=tokenizer.vocab_size, layers=1, pooler=True)
    pattern = family_of(shape).template
    parts = build_encoder(shape), tokenizer.template(pattern)
    for name, task in HUB.items():
        description = ModelConfig(shape, pattern, tokenizer.roles, 64, task=task)
        if task:
            problem = TASKS[task.name](*parts, task)
        else:
            problem = build_objective(*parts, ObjectiveSettings("masked"))
            description = dataclasses.replace(description, objective="masked")
        saved = SavedModel(description, tokenizer, samples.random_params(problem))
        clozejax.Model(saved).save(folder / name, format="huggingface")


def write_files(folder):
    def text(content, *names):
        for name in names:
            (folder / name).write_text(content, encoding="utf-8")

    def table(rows, *names):
        for name in names:
            with (folder / name).open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows(rows)

    def lines(records, *names):
        text("".join(json.dumps(record) + "\n" for record in records), *names)

    labelled = [(x["text"], x["label"]) for x in sets.records("classify")]
    table([("text", "category"), *labelled * 3, ("The cat barks.", "")], "tickets.csv")
    table([("text", "category"), *labelled], "test.csv")

    table([("text", "label"), *((text, len(text)) for text, _ in labelled)], "hours.csv")

    tagged = (zip(x["words"], x["tags"], strict=True) for x in sets.records("tag") * 3)
    conll = "\n".join("".join(f"{word} {tag}\n" for word, tag in own) for own in tagged)
    text(conll, "annotated.conll", "test.conll")

    sentences = [sentence for sentence, _ in labelled]
    text("\n".join(sentences), "news.txt", "sentences.txt", "faq.txt", "questions.txt")
    pairs = [(one.split()[1] + " " + one.split()[-1], one) for one in sentences]
    table([("query", "text"), *pairs], "pairs.csv", "test-pairs.csv")
    text(samples.prose(4), "notes.md", "held-out.txt")
    (folder / "help-pages").mkdir()
    text(samples.prose(4), "help-pages/returns.md")
    (folder / "my-text").mkdir()
    text(samples.prose(400), "my-text/stories.txt")

    for seed, name in enumerate(("web", "books")):
        (folder / name).mkdir()
        lines(({"text": samples.prose(3, 50 * seed + at)} for at in range(50)), f"{name}/a.jsonl")
    lines([{"sentence_good": "The cat purrs.", "sentence_bad": "The cat moos."}], "blimp.jsonl")

    hypotheses = [{"text": one, "score": -at} for at, one in enumerate(sentences[:3])]
    nbest = [
        {"id": f"u{at}", "hypotheses": hypotheses, "reference": sentences[at]} for at in (0, 1)
    ]
    lines(nbest, "test.jsonl", "dev.jsonl")
    (folder / "launch").symlink_to(samples.ROOT / "launch")
