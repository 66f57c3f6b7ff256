"""Scoring, embedding and predicting beside `transformers`, in sentences per second.

    python benchmarks/inference.py --data DATA --cloze WORKDIR [--only score embed-6 ...]

`score` is timed as a whole command. The peer's masking loop is not charged for starting, and gets
every hundredth sentence by length. For the others both sides are loaded, both tokenise, and the
peer has the best of three batch sizes.
"""

import argparse
import functools
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import peers
import torch
import torch._inductor.config
import transformers
from runs import COMMAND, SMALL_BERT, sentences
from timing import Work, summary, take_turns

import clozejax
from clozejax.commands.runtime import keep_freed_memory

# The method, the model, its class in transformers, and how many sentences.
LOADED = {
    "embed-6": ("embed", "sentence-transformers/all-MiniLM-L6-v2", "", 1024),
    "embed-base": ("embed", "google-bert/bert-base-cased", "", 256),
    "predict-6": (
        "predict",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "ForSequenceClassification",
        384,
    ),
    "predict-base": ("predict", "dslim/bert-base-NER", "ForTokenClassification", 256),
}


def peer_models(name: str, kind: str) -> tuple[Any, dict[str, Any]]:
    model = getattr(transformers, f"AutoModel{kind}").from_pretrained(name).eval()
    return transformers.AutoTokenizer.from_pretrained(name), peers.forms(model, dynamic=True)


@torch.inference_mode()
def masking_loop(tokenizer: Any, model: Any, texts: list[str]) -> float:
    for text in texts:
        ids = tokenizer(text, return_tensors="pt", truncation=True, max_length=512)["input_ids"][0]
        rows = torch.arange(len(ids) - 2)
        copies = ids.repeat(len(rows), 1)
        copies[rows, rows + 1] = tokenizer.mask_token_id
        logits = model(input_ids=copies).logits[rows, rows + 1]
        logits.log_softmax(-1)[rows, ids[1:-1]].sum().item()
    return len(texts)


@torch.inference_mode()
def sorted_batches(tokenizer: Any, model: Any, texts: list[str], size: int) -> float:
    rows = sorted(tokenizer(texts, truncation=True, max_length=256)["input_ids"], key=len)
    for start in range(0, len(rows), size):
        batch = tokenizer.pad({"input_ids": rows[start : start + size]}, return_tensors="pt")
        output = model(**batch)
        if "logits" in output:
            output.logits.softmax(-1).tolist()
        else:
            mask = batch["attention_mask"][..., None]
            ((output.last_hidden_state * mask).sum(1) / mask.sum(1)).numpy()
    return len(texts)


def scoring(model: str, texts: list[str], folder: Path) -> Work:
    file = folder / f"{len(texts)}.txt"
    file.write_text("\n".join(texts), encoding="utf-8")
    environment = os.environ | {"CLOZEJAX_CACHE": str(folder / f"cache-{len(texts)}")}

    def work() -> float:
        command = [*COMMAND, "score", model, str(file)]
        done = subprocess.run(command, env=environment, check=True, capture_output=True)
        return done.stdout.count(b"\n")

    return work


def score_row(arguments: Any) -> dict[str, Any]:
    texts = sentences(arguments.data, 10_000)
    sample = sorted(texts, key=len)[50::100]
    tokenizer, forms = peer_models(SMALL_BERT.removeprefix("hf:"), "ForMaskedLM")
    works = {k: functools.partial(masking_loop, tokenizer, x, sample) for k, x in forms.items()}
    with tempfile.TemporaryDirectory() as folder:
        works["cloze"] = scoring(arguments.cloze, texts, Path(folder))
        works["bert"] = scoring(SMALL_BERT, texts, Path(folder))
        works["one line"] = scoring(arguments.cloze, texts[:1], Path(folder))
        found = take_turns(works, arguments.repeats)
    ratios = peers.leads(found, "cloze") | peers.leads(found, "bert")
    return ratios | {"one_line_seconds": round(1 / found["one line"]["rate"], 2)} | summary(found)


def loaded_row(arguments: Any, method: str, name: str, kind: str, count: int) -> dict[str, Any]:
    texts, run = sentences(arguments.data, count), getattr(clozejax.load(f"hf:{name}"), method)
    tokenizer, forms = peer_models(name, kind)

    def work(model: Any, size: int) -> Work:
        return functools.partial(sorted_batches, tokenizer, model, texts, size)

    sizes = {size: work(forms["eager"], size) for size in (8, 16, 32)}
    trial = take_turns(sizes, 1)
    size = max(sizes, key=lambda size: trial[size]["rate"])
    works = {name: work(form, size) for name, form in forms.items()}
    found = take_turns({"ours": lambda: len(run(texts))} | works, arguments.repeats)
    return peers.leads(found, "ours") | {"peer's batch": size} | summary(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--cloze", required=True, help="a finished cloze:tiny")
    parser.add_argument("--only", nargs="+", choices=["score", *LOADED], default=["score", *LOADED])
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.only:
        row = score_row(arguments) if name == "score" else loaded_row(arguments, *LOADED[name])
        print(json.dumps({"work": name} | row), flush=True)


if __name__ == "__main__":
    torch._inductor.config.freezing = True
    keep_freed_memory()
    main()
