"""Scoring, embedding and predicting beside PyTorch and ONNX Runtime, in sentences per second.

    python benchmarks/inference.py --data DATA [--only embed-6 ...] [--precision bfloat16]
    python benchmarks/inference.py --data DATA --only score --cloze WORKDIR

`score` and `start` are timed as whole commands. The peer's masking loop is not charged for
starting, and gets every hundredth sentence by length. In the other rows all sides are loaded, all
tokenise, and the peers' batches are sorted by length. ONNX Runtime runs our exports.
"""

import argparse
import functools
import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import peers
import tokenizers
import torch
import torch._inductor.config
import transformers
from runs import COMMAND, SMALL_BERT, sentences
from timing import Work, ratio, summary, take_turns

import clozejax
from clozejax.cli.runtime import keep_freed_memory

_FEWEST_ROWS, _MOST_ROWS = 8, 32
# The method, the model, its class in transformers, and how many sentences.
LOADED = {
    "embed-6": ("embed", "sentence-transformers/all-MiniLM-L6-v2", "", 512),
    "embed-base": ("embed", "google-bert/bert-base-cased", "", 128),
    "predict-6": (
        "predict",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "ForSequenceClassification",
        192,
    ),
    "predict-base": ("predict", "dslim/bert-base-NER", "ForTokenClassification", 128),
}


def peer_models(name: str, kind: str, precision: str = "float32") -> tuple[Any, dict[str, Any]]:
    model = getattr(transformers, f"AutoModel{kind}").from_pretrained(name, dtype=precision).eval()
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


def spans(lengths: list[int]) -> Iterator[slice]:
    """Batches of rising lengths, each as large as it can be with at most 8% of padding."""
    start = 0
    while start < len(lengths):
        end = min(start + _FEWEST_ROWS, len(lengths))
        while end < min(start + _MOST_ROWS, len(lengths)):
            if sum(lengths[start : end + 1]) < 0.92 * lengths[end] * (end + 1 - start):
                break
            end += 1
        # A last batch of one row would make PyTorch compile again.
        end += end == len(lengths) - 1
        yield slice(start, end)
        start = end


@torch.inference_mode()
def sorted_batches(tokenizer: Any, model: Any, texts: list[str]) -> float:
    rows = sorted(tokenizer(texts, truncation=True, max_length=256)["input_ids"], key=len)
    for span in spans(list(map(len, rows))):
        batch = tokenizer.pad({"input_ids": rows[span]}, return_tensors="pt")
        output = model(**batch)
        if "logits" in output:
            output.logits.softmax(-1).tolist()
        else:
            mask = batch["attention_mask"][..., None]
            ((output.last_hidden_state * mask).sum(1) / mask.sum(1)).float().numpy()
    return len(texts)


def exported(model: clozejax.Model, int8: bool) -> Callable[[list[str]], list[np.ndarray]]:
    """Gives each text's vector or logits, from ONNX Runtime."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads would otherwise spin through the start of the next side's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder, format="onnx", int8=int8)
        session = onnxruntime.InferenceSession(f"{folder}/model.onnx", options)
        tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    inputs, output = [x.name for x in session.get_inputs()], session.get_outputs()[-1].name

    def run(texts: list[str]) -> list[np.ndarray]:
        rows, found = tokenizer.encode_batch_fast(texts), {}
        order = sorted(range(len(rows)), key=lambda at: len(rows[at]))
        for span in spans(lengths := [len(rows[at]) for at in order]):
            batch = [rows[at] for at in order[span]]
            for row in batch:
                row.pad(lengths[span][-1])
            feed = {name: np.array([getattr(x, fields[name]) for x in batch]) for name in inputs}
            outputs = zip(order[span], lengths[span], *session.run([output], feed), strict=True)
            found |= {at: x[1 : length - 1] if x.ndim > 1 else x for at, length, x in outputs}
        return [found[at] for at in range(len(texts))]

    return run


def agreement(method: str, exact: list[np.ndarray], rounded: list[np.ndarray]) -> dict[str, float]:
    a, b = np.vstack(exact), np.vstack(rounded)
    if method == "predict":
        return {"int8's share of equal labels": float((a.argmax(1) == b.argmax(1)).mean())}
    cosines = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    return {"int8's mean cosine": float(cosines.mean())}


def scoring(model: str, texts: list[str], folder: Path, name: str = "score") -> Work:
    file = folder / f"{len(texts)}.txt"
    file.write_text("\n".join(texts), encoding="utf-8")
    environment = os.environ | {"CLOZEJAX_CACHE": str(folder / f"cache-{len(texts)}")}

    def work() -> float:
        command = [*COMMAND, name, model, str(file)]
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


def start_row(arguments: Any) -> dict[str, Any]:
    """A second `predict` of one line, from a folder of ours and from the hub's cache."""
    name, line = f"hf:{LOADED['predict-6'][1]}", sentences(arguments.data, 1)
    with tempfile.TemporaryDirectory() as folder:
        clozejax.load(name).save(own := f"{folder}/model")
        models = {"our folder": own, "hub": name}
        works = {k: scoring(x, line, Path(folder), "predict") for k, x in models.items()}
        found = take_turns(works, arguments.repeats)
    return {f"{k}, seconds": round(1 / x["rate"], 2) for k, x in found.items()} | summary(found)


def rounding_row(arguments: Any) -> dict[str, Any]:
    """What int8 costs the classifier in accuracy, on SST-2's development set."""
    lines = (arguments.data / "glue/SST-2/dev.tsv").read_text(encoding="utf-8").splitlines()[1:]
    texts, labels = zip(*(line.split("\t") for line in lines), strict=True)
    model, golds = clozejax.load(f"hf:{LOADED['predict-6'][1]}"), list(map(int, labels))
    return {
        name: float(np.mean(np.argmax(exported(model, name == "int8")(list(texts)), 1) == golds))
        for name in ("float32", "int8")
    }


def loaded_row(arguments: Any, method: str, name: str, kind: str, count: int) -> dict[str, Any]:
    texts, precision = sentences(arguments.data, arguments.sentences or count), arguments.precision
    model, outputs = clozejax.load(f"hf:{name}", precision=precision), {}
    tokenizer, forms = peer_models(name, kind, precision)

    def work(side: str, run: Callable[[list[str]], Any]) -> Work:
        def keep() -> float:
            outputs[side] = run(texts)
            return len(texts)

        return keep

    runs = {"ours": getattr(model, method)}
    runs |= {form: functools.partial(sorted_batches, tokenizer, x) for form, x in forms.items()}
    if precision == "float32":
        runs |= {"onnx": exported(model, False), "int8": exported(model, True)}
    else:
        runs["ours float32"] = getattr(clozejax.load(f"hf:{name}"), method)
    works = {side: work(side, run) for side, run in runs.items() if side not in arguments.without}
    found = take_turns(works, arguments.repeats)
    row = {f"ours / {side}": ratio(found, "ours", side) for side in list(found)[1:]}
    if {"onnx", "int8"} <= found.keys():
        row["int8 / ours"] = ratio(found, "int8", "ours")
        row |= agreement(method, outputs["onnx"], outputs["int8"])
    return row | summary(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = {"score": score_row, "start": start_row, "rounding": rounding_row}
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--cloze", help="a finished cloze:tiny, for score")
    parser.add_argument("--only", nargs="+", choices=[*commands, *LOADED], default=list(LOADED))
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--sentences", type=int, help="in place of each row's own number")
    parser.add_argument("--without", nargs="+", default=[], metavar="PEER", help="such as onednn")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if "score" in arguments.only and not arguments.cloze:
        parser.error("score needs --cloze")
    for name in arguments.only:
        row = (
            commands[name](arguments) if name in commands else loaded_row(arguments, *LOADED[name])
        )
        print(json.dumps({"work": name} | row), flush=True)


if __name__ == "__main__":
    torch._inductor.config.freezing = True
    keep_freed_memory()
    main()
