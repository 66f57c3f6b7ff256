"""Times scoring, embedding and predicting beside PyTorch and ONNX Runtime, in sentences a second.

`score` and `start` are timed as whole commands. The peer's masking loop is not charged for
starting, and gets every hundredth sentence by length. In the other rows all sides are loaded, all
tokenise, and the peers' batches are sorted by length. ONNX Runtime runs our exports.
"""

import argparse
import functools
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import tokenizers
import torch
import transformers

import clozejax
from benchmarks import options
from benchmarks.data_sets import SST2, held_out_sentences
from benchmarks.environment import (
    MINILM,
    NER_TAGGER,
    SMALL_BERT,
    SST2_CLASSIFIER,
    Environment,
    temporary_folder,
)
from benchmarks.speed import peers
from benchmarks.speed.timing import Work, ratio, summary, take_turns
from clozejax.cli.runtime import keep_freed_memory

TINY = "--data {env.data} --cloze {env.cloze} --repeats 1 --only embed-6"
SMALLEST_BATCH, LARGEST_BATCH = 8, 32


class Case(NamedTuple):
    """Work that is timed with the models loaded."""

    method: str
    model: str
    peer_class: str
    sentences: int


CASES = {
    "embed-6": Case("embed", MINILM, "AutoModel", 512),
    "embed-base": Case("embed", "hf:google-bert/bert-base-cased", "AutoModel", 128),
    "predict-6": Case("predict", SST2_CLASSIFIER, "AutoModelForSequenceClassification", 192),
    "predict-base": Case("predict", NER_TAGGER, "AutoModelForTokenClassification", 128),
}


def load_peer(
    name: str, class_name: str, env: Environment, precision: str = "float32"
) -> tuple[Any, dict[str, Any]]:
    """Returns `transformers`' tokenizer, and its model in each form."""
    name = name.removeprefix("hf:")
    model = getattr(transformers, class_name).from_pretrained(name, dtype=precision).eval()
    return transformers.AutoTokenizer.from_pretrained(name), peers.forms(model, env, dynamic=True)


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
    """Splits sorted lengths into batches, each as large as it can be with at most 8% of padding."""
    start = 0
    while start < len(lengths):
        end = min(start + SMALLEST_BATCH, len(lengths))
        while end < min(start + LARGEST_BATCH, len(lengths)):
            if sum(lengths[start : end + 1]) < 0.92 * lengths[end] * (end + 1 - start):
                break
            end += 1
        # A last batch of one sequence would make PyTorch compile again.
        if end == len(lengths) - 1:
            end += 1
        yield slice(start, end)
        start = end


@torch.inference_mode()
def sorted_batches(tokenizer: Any, model: Any, texts: list[str]) -> float:
    sequences = sorted(tokenizer(texts, truncation=True, max_length=256)["input_ids"], key=len)
    for span in spans(list(map(len, sequences))):
        batch = tokenizer.pad({"input_ids": sequences[span]}, return_tensors="pt")
        output = model(**batch)
        if "logits" in output:
            output.logits.softmax(-1).tolist()
        else:
            mask = batch["attention_mask"][..., None]
            ((output.last_hidden_state * mask).sum(1) / mask.sum(1)).float().numpy()
    return len(texts)


def exported(model: clozejax.Model, int8: bool) -> Callable[[list[str]], list[np.ndarray]]:
    """Exports the model. Returns a function that gives each text's vector or logits from it."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    # Its threads would otherwise spin through the start of the next side's turn.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder, format="onnx", int8=int8)
        session = onnxruntime.InferenceSession(f"{folder}/model.onnx", settings)
        tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    inputs, output = [x.name for x in session.get_inputs()], session.get_outputs()[-1].name

    def run_texts(texts: list[str]) -> list[np.ndarray]:
        encodings, results = tokenizer.encode_batch_fast(texts), {}
        order = sorted(range(len(texts)), key=lambda index: len(encodings[index]))
        lengths = [len(encodings[index]) for index in order]
        for span in spans(lengths):
            batch = [encodings[index] for index in order[span]]
            for encoding in batch:
                encoding.pad(lengths[span][-1])
            feed = {name: np.array([getattr(x, fields[name]) for x in batch]) for name in inputs}
            (outputs,) = session.run([output], feed)
            for index, length, result in zip(order[span], lengths[span], outputs, strict=True):
                # A tagger has a result for each position, also for the special tokens.
                results[index] = result[1 : length - 1] if result.ndim > 1 else result
        return [results[index] for index in range(len(texts))]

    return run_texts


def agreement(method: str, exact: list[np.ndarray], rounded: list[np.ndarray]) -> dict[str, float]:
    a, b = np.vstack(exact), np.vstack(rounded)
    if method == "predict":
        return {"int8's share of equal labels": float((a.argmax(1) == b.argmax(1)).mean())}
    cosines = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    return {"int8's mean cosine": float(cosines.mean())}


def whole_command(
    env: Environment, command: str, model: str, texts: list[str], folder: Path
) -> Work:
    """Returns the work of running a command on a file of the texts, with a cache in `folder`."""
    file, cache = folder / f"{len(texts)}.txt", folder / f"cache-{len(texts)}"
    file.write_text("\n".join(texts), encoding="utf-8")

    def work() -> float:
        return env.command(command, model, file, CLOZEJAX_CACHE=str(cache)).output.count("\n")

    return work


def time_scoring(arguments: argparse.Namespace, env: Environment) -> dict[str, Any]:
    texts, bert = held_out_sentences(arguments.data, 10_000), env.model(SMALL_BERT)
    every = env.size(100, tiny=4)
    sample = sorted(texts, key=len)[every // 2 :: every]
    tokenizer, forms = load_peer(bert, "AutoModelForMaskedLM", env)
    works: dict[str, Work] = {
        form: functools.partial(masking_loop, tokenizer, model, sample)
        for form, model in forms.items()
    }
    folder = temporary_folder()
    works["cloze"] = whole_command(env, "score", arguments.cloze, texts, folder)
    works["bert"] = whole_command(env, "score", bert, texts, folder)
    works["one line"] = whole_command(env, "score", arguments.cloze, texts[:1], folder)
    timings = take_turns(works, arguments.repeats)
    ratios = peers.leads(timings, "cloze") | peers.leads(timings, "bert")
    return ratios | {"one_line_seconds": round(1 / timings["one line"].rate, 2)} | summary(timings)


def time_start(arguments: argparse.Namespace, env: Environment) -> dict[str, Any]:
    """Times a second `predict` of one line, from a folder of ours and from the hub's cache."""
    line, folder = held_out_sentences(arguments.data, 1), temporary_folder()
    models = {"our folder": str(folder / "model"), "hub": env.model(SST2_CLASSIFIER)}
    clozejax.load(models["hub"]).save(models["our folder"])
    works = {name: whole_command(env, "predict", x, line, folder) for name, x in models.items()}
    timings = take_turns(works, arguments.repeats)
    seconds = {f"{name}, seconds": round(1 / timing.rate, 2) for name, timing in timings.items()}
    return seconds | summary(timings)


def int8_accuracy(arguments: argparse.Namespace, env: Environment) -> dict[str, Any]:
    """Measures what int8 costs the classifier in accuracy, on SST-2's development set."""
    lines = (arguments.data / SST2.valid).read_text(encoding="utf-8").splitlines()[1:]
    texts, labels = zip(*(line.split("\t") for line in lines), strict=True)
    model = clozejax.load(env.model(SST2_CLASSIFIER))

    def accuracy(int8: bool) -> float:
        predicted = np.argmax(exported(model, int8)(list(texts)), 1)
        return float(np.mean(predicted == list(map(int, labels))))

    return {"float32": accuracy(int8=False), "int8": accuracy(int8=True)}


def time_loaded(case: Case, arguments: argparse.Namespace, env: Environment) -> dict[str, Any]:
    texts = held_out_sentences(arguments.data, arguments.sentences or case.sentences)
    name, precision = env.model(case.model), arguments.precision
    model, outputs = clozejax.load(name, precision=precision), {}
    tokenizer, forms = load_peer(name, case.peer_class, env, precision)

    def work(side: str) -> float:
        outputs[side] = sides[side](texts)
        return len(texts)

    sides = {"ours": getattr(model, case.method)}
    sides |= {form: functools.partial(sorted_batches, tokenizer, x) for form, x in forms.items()}
    if precision == "float32":
        sides |= {"onnx": exported(model, int8=False), "int8": exported(model, int8=True)}
    else:
        sides["ours float32"] = getattr(clozejax.load(name), case.method)
    works = {x: functools.partial(work, x) for x in sides if x not in arguments.without}
    timings = take_turns(works, arguments.repeats)
    result = {f"ours / {x}": ratio(timings, "ours", x) for x in timings if x != "ours"}
    if {"onnx", "int8"} <= timings.keys():
        result["int8 / ours"] = ratio(timings, "int8", "ours")
        result |= agreement(case.method, outputs["onnx"], outputs["int8"])
    return result | summary(timings)


PARTS = {"score": time_scoring, "start": time_start, "rounding": int8_accuracy}
PARTS |= {name: functools.partial(time_loaded, case) for name, case in CASES.items()}


def configure_process() -> None:
    import torch._inductor.config

    torch._inductor.config.freezing = True
    keep_freed_memory()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    parser.add_argument("--cloze", help="the workdir of a finished cloze:tiny, for score")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(CASES))
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--sentences", type=int, help="in place of each case's own number")
    parser.add_argument("--without", nargs="+", default=[], metavar="PEER", help="such as onednn")
    parser.add_argument("--repeats", type=int, default=3)


def run(arguments: argparse.Namespace, env: Environment) -> None:
    if "score" in arguments.only and not arguments.cloze:
        sys.exit("score needs --cloze.")
    for name in arguments.only:
        print(json.dumps({"work": name} | PARTS[name](arguments, env)), flush=True)
