"""Shows that a refactoring changed no result, by comparing short runs from before and after it.

    PYTHONPATH=OLD_CHECKOUT python benchmarks/same_results.py record before.json
    PYTHONPATH=NEW_CHECKOUT python benchmarks/same_results.py record after.json
    python benchmarks/same_results.py compare before.json after.json

Each case trains a tiny model for six steps, in float32 on the CPU. It records the logged losses
and metrics, the stored JSON files, and the model's outputs on a few inputs. The script uses only
the public interface, so it runs against any checkout. Make both recordings on the same machine
with the same libraries, and set JAX_COMPILATION_CACHE_DIR to keep the compiled programs.
"""

import argparse
import contextlib
import dataclasses
import fcntl
import functools
import io
import itertools
import json
import math
import os
import re
import shutil
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

Results = dict[str, Any]

SCRATCH = Path(tempfile.gettempdir()).resolve() / "clozejax-same-results"
TIMINGS = {"seconds", "tokens_per_second", "data_wait", "mfu"}
WEIGHT_CHECKSUMS = ("/checksums/weights", "/start_checksum")
DECIMAL = re.compile(r"(-?\d+\.\d+(?:e[-+]?\d+)?)")
TEXTS = ["The old man walked to the door.", "Holmes didn't answer Zoë's 2 unexpected questions."]
# This is longer than a model's sequences, so it is read in windows.
LONG_TEXT = "It was late in the evening when we came at last to the house upon the moor. " * 2
PROSE = "He was one off the best men in the house.\nIt is more then I can say.\n"


def write_inputs(data: Path) -> None:
    """Writes small slices of the real data into the current folder."""

    def read(source: str, separator: str = "\n") -> list[str]:
        text = (data / source).read_text(encoding="utf-8-sig").replace("\n\t\n", "\n\n")
        return [part + separator for part in text.split(separator) if part.strip()]

    def write(name: str, parts: list[str]) -> None:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("".join(parts), encoding="utf-8")

    def split(name: str, parts: list[str], size: int = 48, header: str = "") -> None:
        write(f"train.{name}", [header, *parts[:size]])
        write(f"valid.{name}", [header, *parts[size : size + 8]])

    novel = read("text/train/novels/Doyle_Hound_1902.txt")
    write("novel.txt", ["".join(novel)[:40_000]])
    write("novel-valid.txt", ["".join(novel)[40_000:42_000]])
    write(
        "wiki.jsonl", [x for x in read("text/train/wikipedia/wiki_00.jsonl") if len(x) < 2000][:30]
    )
    write("texts.txt", [f"{text}\n" for text in TEXTS])
    write("prose.md", [PROSE])
    write("words.txt", ["aerofoil\n", "slipstream\n"])
    write("blimp.jsonl", read("blimp/anaphor_number_agreement.jsonl")[:4])
    nbest = [json.loads(line) for line in read("asr-nbest/no-lm/dev_other.jsonl")]
    nbest = [x | {"hypotheses": x["hypotheses"][:3]} for x in nbest if len(x["reference"]) < 40]
    split("nbest.jsonl", [json.dumps(x) + "\n" for x in nbest], size=4)

    for task in ("SST-2", "RTE", "STS-B"):
        header, *rows = read(f"glue/{task}/train.tsv")
        split(f"{task}.tsv", rows, header=header)
    intents = [json.loads(line) for line in read("classification/nlupp/train.jsonl")]
    common = {"transfer_payment_deposit", "account"}
    intents = [x | {"labels": [y for y in x.get("labels", []) if y in common]} for x in intents]
    split("intents.jsonl", [json.dumps(x) + "\n" for x in intents if x["labels"]])
    split("triplets.jsonl", read("pairs/snli-triplets.jsonl"))
    sentences = read("ner/wikigold/wikigold.conll.txt", "\n\n")
    # Most words are in entities here, or else a short run would learn to predict none.
    split("conll", [x for x in sentences if x.count(" I-") > x.count(" O\n")], size=15)
    split("ptb", [tree for tree in read("trees/gum/dev.ptb", "\n\n") if 150 < len(tree) < 300])
    header, *rows = read("multiple-choice/swag/train.csv")
    split("swag.csv", rows, header=header)

    squad = json.loads((data / "qa/squad2/dev.json").read_text(encoding="utf-8"))
    paragraphs = [x for article in squad["data"] for x in article["paragraphs"]]
    paragraphs = sorted(paragraphs, key=lambda x: len(x["context"]))[:14]
    paragraphs = [x | {"qas": [x["qas"][0], x["qas"][-1]]} for x in paragraphs]
    for name, part in {"train": paragraphs[:12], "valid": paragraphs[12:]}.items():
        write(f"{name}.squad.json", [json.dumps({"data": [{"title": name, "paragraphs": part}]})])

    cranfield = "ranking/cranfield"
    write("cranfield/docs.xml", read(f"{cranfield}/cran.all.1400.xml", "</doc>")[:32])
    write("cranfield/topics.xml", [*read(f"{cranfield}/cran.qry.xml", "</top>")[:12], "\n</xml>"])
    judgments = [line.split() for line in read(f"{cranfield}/cranqrel.trec.txt")]
    judgments = [x for x in judgments if int(x[0]) <= 12 and int(x[2]) <= 32]
    write("cranfield/qrels.txt", [" ".join(x) + "\n" for x in judgments])
    triplets = [json.loads(line) for line in read("pairs/snli-triplets.jsonl")[:8]]
    write("documents.txt", [x["positive"] + "\n" for x in triplets])


def command(*argv: str) -> list[Any]:
    """Runs a command in this process, and returns its lines of output, parsed if they are JSON."""
    from clozejax.main import main

    stdout = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", newline="")
    with contextlib.redirect_stdout(stdout):
        exit_code = main(argv)
    if exit_code:
        raise RuntimeError(f"clozejax {' '.join(argv)} exited with {exit_code}.")
    stdout.seek(0)
    text = stdout.read()
    try:
        return [json.loads(line) for line in text.splitlines()]
    except ValueError:
        return text.split("\n")


def to_json(value: Any) -> Any:
    """Turns a result into plain JSON values, with the scratch folder's path taken out."""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, np.ndarray | np.generic):
        return to_json(value.tolist())
    if isinstance(value, Mapping):
        return {to_json(str(key)): to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if isinstance(value, str):
        return value.replace(str(SCRATCH), "SCRATCH")
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, int | float):
        return value
    raise TypeError(f"A {type(value).__name__} cannot be recorded.")


def attributes(result: Any, names: str) -> Results:
    """Reads the documented attributes of a result, so that its class is free to change."""
    return {name: getattr(result, name) for name in names.split()}


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def stored_files(workdir: str) -> Results:
    lines = Path(workdir, "metrics.jsonl").read_text(encoding="utf-8").splitlines()
    metrics = [{k: v for k, v in json.loads(line).items() if k not in TIMINGS} for line in lines]
    names = ("config.json", "run.json", "model/model.json")
    return {"metrics": metrics} | {name: read_json(Path(workdir, name)) for name in names}


# Each probe takes a trained model and its workdir, and returns what the model gave.
Probe = Callable[[Any, str], Any]


def score(model: Any, workdir: str) -> Any:
    fields = "text tokens token_logprobs pll mean per_character unknown"
    return [attributes(result, fields) for result in model.score([*TEXTS, LONG_TEXT, ""])]


def score_words(model: Any, workdir: str) -> Any:
    return command("score", workdir, "texts.txt", "--words", "--split-punctuation")


def score_options(model: Any, workdir: str) -> Results:
    return {
        "passes": [x.token_logprobs for x in model.score(TEXTS, passes=3)],
        "within_word": [x.token_logprobs for x in model.score(TEXTS, within_word=True)],
    }


def proof(model: Any, workdir: str) -> Results:
    # A barely trained model is sure of nothing, so the threshold is low.
    fields = "line column start end word suggestion log_odds"
    return {"findings": [attributes(x, fields) for x in model.proof(PROSE, threshold=0.01)]}


def fill(model: Any, workdir: str) -> Results:
    def fillers(text: str, **options: Any) -> list[Any]:
        blanks = model.fill(text, **options)
        return [[attributes(x, "token probability") for x in blank.fillers] for blank in blanks]

    return {
        "top": fillers("The [MASK] walked to [MASK] door.", top=3),
        "candidates": fillers("The man [MASK] here.", candidates=["is", "Holmes", "Mortimer"]),
    }


def rescore(model: Any, workdir: str) -> Results:
    return attributes(model.rescore("valid.nbest.jsonl", tune="train.nbest.jsonl"), "best summary")


def evaluate_text(model: Any, workdir: str) -> Results:
    return {
        "text": model.evaluate("texts.txt"),
        "pairs": model.evaluate("blimp.jsonl", pairs=True, pair_scores=True),
    }


def embed(model: Any, workdir: str) -> Any:
    return model.embed([*TEXTS, LONG_TEXT])


def embed_options(model: Any, workdir: str) -> Results:
    return {pool: model.embed(TEXTS, pool=pool) for pool in ("mean", "max", "cls")} | {
        "layer": model.embed(TEXTS, layer=0, normalize=True, prompt="query: ")
    }


def search(model: Any, workdir: str) -> Results:
    return {
        "hits": model.search("documents.txt", TEXTS, top=3),
        "trec": command("search", workdir, "documents.txt", "texts.txt", "--format", "trec"),
        "collection": model.evaluate("cranfield", query_ids="position", depth=8),
    }


def rerank(model: Any, workdir: str) -> Any:
    return train("bert").search("documents.txt", TEXTS, top=3, rerank=model, depth=5)


def zero_shot(model: Any, workdir: str) -> Any:
    return model.predict(TEXTS, labels=["sport", "travel"], template="This is about {}.")


def predict_text(model: Any, workdir: str) -> Any:
    return model.predict([*TEXTS, LONG_TEXT])


def null_thresholds(model: Any, workdir: str) -> Results:
    """Predicts with an extreme threshold each way, so that one of them gives the best spans."""
    return {str(x): model.predict(Path("valid.squad.json"), null_threshold=x) for x in (-99, 99)}


def onnx(model: Any, workdir: str) -> Results:
    """Exports the model, and runs the exported files as docs/onnx.md does."""
    import onnxruntime
    import tokenizers

    folder = Path(f"{workdir}-onnx")
    model.save(folder, format="onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch(["The man.", "He saw Holmes."])
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    feed = {
        x.name: [getattr(row, fields[x.name]) for row in encodings] for x in session.get_inputs()
    }
    names = [output.name for output in session.get_outputs()]
    description = read_json(folder / "export.json")
    # The graph's bytes may change with the code that is traced, so long as its outputs do not.
    description["files"] = sorted(description["files"])
    outputs = dict(zip(names, session.run(names, feed), strict=True))
    return {"export.json": description, "inputs": feed, "outputs": outputs}


def task(file: str, *formats: str, **options: Any) -> Probe:
    """Makes a probe that evaluates and predicts a file, in Python and in the command's formats."""
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]

    def predict(model: Any, workdir: str) -> Results:
        results = {"labels": model.labels, "evaluate": model.evaluate(file, **options)}
        results["python"] = model.predict(Path(file), **options)
        for name in formats:
            results[name] = command("predict", workdir, file, "--format", name, *flags)
        return results

    return predict


@dataclasses.dataclass(frozen=True)
class Case:
    """A run, and the probes of its model. `init_from` names the case that it starts from."""

    config: str
    overrides: dict[str, Any]
    probes: tuple[Probe, ...]
    init_from: str | None = None


SHORT_RUN = {
    "train.steps": 6,
    "train.batch_size": 4,
    "train.log_every": 1,
    "train.eval_every": 3,
    "train.eval_batches": 2,
    "train.precision": "float32",
    "data.max_length": 32,
}
VALID = {"data.valid": "novel-valid.txt"}
SCORING = (score, score_words, proof, fill, rescore, evaluate_text)


def pretrain(config: str, overrides: dict[str, Any], *probes: Probe) -> Case:
    tiny = {"model.width": 16, "model.layers": 1, "model.heads": 2, "model.ffn_width": 32}
    corpus = {"data.train": "novel.txt", "tokenizer.vocab_size": 600, "optimizer.warmup": 2}
    # The high learning rate takes the model far enough from its start to have preferences.
    return Case(config, tiny | corpus | {"optimizer.learning_rate": 0.03} | overrides, probes)


def finetune(name: str, init_from: str, file: str, overrides: Results, *probes: Probe) -> Case:
    return Case(f"finetune:{name}", {"data.train": file} | overrides, probes, init_from)


ADAMW = {"optimizer.name": "adamw"}
CASES = {
    "cloze": pretrain("cloze:tiny", {}, *SCORING, embed, embed_options, onnx),
    "bilm": pretrain("cloze:tiny", ADAMW | VALID | {"objective.name": "bilm"}, score, fill),
    "triplet": pretrain(
        "cloze_paper:bpe_tiny",
        {"objective.name": "triplet", "data.examples": "block", "train.accumulate": 2},
        score,
    ),
    "character-cnn": pretrain(
        "cloze_paper:cnn_tiny", {"model.characters": 4, "model.cutoffs": "100,300"}, score, fill
    ),
    "bert": pretrain(
        "bert:base_paper",
        {"data.train": "wiki.jsonl", "objective.whole_words": True, "train.unroll": False}
        | {"optimizer.learning_rate": 0.003},
        *SCORING,
        score_options,
        embed,
        embed_options,
        search,
    ),
    "modernbert": pretrain(
        "modernbert:tiny", ADAMW | VALID | {"model.layers": 2, "model.window": 4}, score, embed
    ),
    "bandit": pretrain(
        "bert:tiny", ADAMW | {"tuner.name": "gp_ts", "tuner.every": 2, "tuner.knobs": "all"}
    ),
    "permutation": pretrain("xlnet:tiny", ADAMW, score, score_options, fill, embed),
    "permutation-memory": pretrain(
        "xlnet:base",
        VALID | {"objective.memory": 8, "objective.reuse": 16, "train.accumulate": 1},
        score,
    ),
    "causal": pretrain(
        "bert:tiny",
        ADAMW
        | {"model.encoder": "gpt2", "model.positions": "learned", "model.pre_norm": True}
        | {"objective.name": "causal", "tokenizer.kind": "bpe"},
        score,
        evaluate_text,
    ),
    "convert": Case("convert", {"data.train": "novel.txt"}, (score, proof, fill, onnx), "bert"),
    "adapt": Case(
        "adapt", VALID | {"data.train": "novel.txt", "tokenizer.add_words": 8}, (score,), "bert"
    ),
    "classify": finetune(
        "classify",
        "cloze",
        "train.SST-2.tsv",
        {"tokenizer.add_words": "words.txt", "optimizer.layer_decay": 0.8},
        task("valid.SST-2.tsv", "json", "csv", "glue"),
    ),
    "classify-pair": finetune(
        "classify",
        "bert",
        "train.RTE.tsv",
        {"data.valid": "valid.RTE.tsv", "task.class_weights": "balanced"},
        task("valid.RTE.tsv", "glue"),
        zero_shot,
        onnx,
    ),
    "classify-multi-label": finetune(
        "classify", "bert", "train.intents.jsonl", {}, task("valid.intents.jsonl", "csv")
    ),
    "classify-frozen": finetune(
        "classify", "modernbert", "train.SST-2.tsv", {"task.frozen": True}, predict_text
    ),
    "regress": finetune(
        "regress",
        "cloze",
        "train.STS-B.tsv",
        {"data.valid": "valid.STS-B.tsv"},
        task("valid.STS-B.tsv", "glue"),
    ),
    "tag": finetune(
        "tag", "bert", "train.conll", {}, task("valid.conll", "conll", "csv"), predict_text, onnx
    ),
    "tag-crf": finetune(
        "tag",
        "cloze",
        "train.conll",
        {"data.valid": "valid.conll", "task.head": "crf", "task.frozen": True},
        task("valid.conll"),
    ),
    "qa": finetune(
        "qa",
        "bert",
        "train.squad.json",
        {"data.max_length": 128},
        task("valid.squad.json", "squad"),
        null_thresholds,
        onnx,
    ),
    "qa-xlnet": finetune(
        "qa",
        "permutation",
        "train.squad.json",
        {"data.valid": "valid.squad.json", "data.max_length": 128, "task.head": "xlnet"},
        task("valid.squad.json"),
        null_thresholds,
    ),
    # On other data than it trained on, the best model would be the untrained one at step 0.
    "choice": finetune(
        "choice",
        "cloze",
        "valid.swag.csv",
        {"data.valid": "valid.swag.csv"},
        task("valid.swag.csv", "csv"),
    ),
    "parse": finetune("parse", "bert", "train.ptb", {}, task("valid.ptb", "brackets")),
    "rank": finetune(
        "rank",
        "bert",
        "cranfield",
        {"data.depth": 8, "data.query_ids": "position"},
        task("cranfield", "trec", query_ids="position", depth=8),
        rerank,
    ),
    "rank-kernels": finetune(
        "rank",
        "bert",
        "cranfield",
        {"data.depth": 8, "data.query_ids": "position", "task.head": "kernels"},
        rerank,
    ),
    "embed": finetune(
        "embed",
        "bert",
        "train.triplets.jsonl",
        {"task.query_prompt": "query: ", "train.accumulate": 2},
        embed,
        search,
    ),
    "embed-graded": finetune(
        "embed",
        "bert",
        "train.STS-B.tsv",
        {"data.valid": "valid.STS-B.tsv"},
        task("valid.STS-B.tsv"),
    ),
}


@functools.cache
def train(name: str) -> Any:
    """Trains a case once, after the case that it starts from, and returns its model."""
    import clozejax

    case, init_from = CASES[name], None
    if case.init_from:
        train(case.init_from)
        init_from = f"runs/{case.init_from}"
    overrides = SHORT_RUN | case.overrides
    clozejax.train(case.config, init_from, workdir=f"runs/{name}", overrides=overrides)
    return clozejax.load(f"runs/{name}")


def run_case(name: str) -> tuple[Results, bool]:
    """Returns a case's results and whether it succeeded. An error takes its result's place."""
    results, workdir, succeeded = {}, f"runs/{name}", True

    def training(model: Any, workdir: str) -> Results:
        return stored_files(workdir)

    for probe in (training, *CASES[name].probes):
        try:
            results[probe.__name__] = to_json(probe(train(name), workdir))
        except Exception as error:
            traceback.print_exc()
            results[probe.__name__] = {"error": to_json(f"{type(error).__name__}: {error}")}
            succeeded = False
            if probe is training:
                break
    return results, succeeded


@contextlib.contextmanager
def scratch_folder() -> Iterator[None]:
    """Works in an empty folder at a fixed path, after any other recording has finished there."""
    with SCRATCH.with_suffix(".lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"Waiting for the recording that is using {SCRATCH}.", flush=True)
            fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(SCRATCH, ignore_errors=True)
        SCRATCH.mkdir()
        with contextlib.chdir(SCRATCH):
            yield


def record(out: Path, data: Path, names: list[str]) -> int:
    # The token cache starts empty, so that the code under test tokenises and packs the corpus.
    os.environ.update(JAX_PLATFORMS="cpu", CLOZEJAX_CACHE=str(SCRATCH / "cache"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    import jax

    import clozejax

    print(f"Recording {Path(clozejax.__file__).parent}", flush=True)
    out.parent.mkdir(parents=True, exist_ok=True)
    recording, failed = {}, []
    with scratch_folder():
        write_inputs(data)
        for name in names:
            start = time.monotonic()
            recording[name], succeeded = run_case(name)
            if not succeeded:
                failed.append(name)
            print(f"{name}: {time.monotonic() - start:.0f} s", flush=True)
            out.write_text(json.dumps(recording, indent=1) + "\n", encoding="utf-8")
            # Loaded programs would otherwise add up to more memory maps than a process may have.
            jax.clear_caches()
    if failed:
        print(f"These cases raised an error: {', '.join(failed)}")
    return int(bool(failed))


def split_decimals(text: str) -> list[str | float]:
    """Splits a line, such as one of CSV, into its decimal numbers and the text between them."""
    return [float(x) if index % 2 else x for index, x in enumerate(DECIMAL.split(text))]


def is_same(before: Any, after: Any, tolerance: float) -> bool:
    if type(before) is not type(after):
        return False
    if isinstance(before, float):
        return math.isclose(before, after, rel_tol=tolerance, abs_tol=tolerance)
    if tolerance and isinstance(before, str) and DECIMAL.search(before):
        parts = itertools.zip_longest(split_decimals(before), split_decimals(after))
        return all(is_same(old, new, tolerance) for old, new in parts)
    return bool(before == after)


def differences(before: Any, after: Any, tolerance: float, path: str = "") -> Iterator[str]:
    """Yields a line for each value that differs, with the path that leads to it.

    A tolerance also applies to the numbers within strings, and skips the weights' checksums.
    """
    if tolerance and path.endswith(WEIGHT_CHECKSUMS):
        return
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            if key not in after:
                yield f"{path}/{key}: only in the first: {before[key]!r:.200}"
            elif key not in before:
                yield f"{path}/{key}: only in the second: {after[key]!r:.200}"
            else:
                yield from differences(before[key], after[key], tolerance, f"{path}/{key}")
    elif isinstance(before, list) and isinstance(after, list):
        if len(before) != len(after):
            yield f"{path}: {len(before)} items became {len(after)}"
        for index, (old, new) in enumerate(zip(before, after, strict=False)):
            yield from differences(old, new, tolerance, f"{path}/{index}")
    elif not is_same(before, after, tolerance):
        yield f"{path}: {before!r:.200} became {after!r:.200}"


def compare(paths: list[Path], only: str, tolerance: float) -> int:
    before, after = ({k: v for k, v in read_json(path).items() if only in k} for path in paths)
    if not before and not after:
        sys.exit("The recordings have no such case.")
    lines = list(differences(before, after, tolerance))
    print(*lines, f"{len(lines)} differences in {len(before | after)} cases.", sep="\n")
    return int(bool(lines))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    actions = parser.add_subparsers(dest="action", required=True)
    recorder = actions.add_parser("record", help="run the cases; exits with 1 if any raises")
    recorder.add_argument("out", type=Path)
    recorder.add_argument("--data", type=Path, default=Path("../shared/data"))
    comparer = actions.add_parser("compare", help="print the differences; exits with 1 if any")
    comparer.add_argument("recordings", type=Path, nargs=2)
    comparer.add_argument(
        "--tolerance", type=float, default=0.0, help="relative or absolute, for floats"
    )
    for action in (recorder, comparer):
        action.add_argument("--only", default="", help="only the cases with this in their names")
    arguments = parser.parse_args()
    if arguments.action == "compare":
        return compare(arguments.recordings, arguments.only, arguments.tolerance)
    names = [name for name in CASES if arguments.only in name]
    if not names:
        parser.error(f"--only matches none of the cases: {', '.join(CASES)}")
    if not arguments.data.is_dir():
        parser.error(f"There is no folder {arguments.data}. Name the data with --data.")
    return record(arguments.out.resolve(), arguments.data.resolve(), names)


if __name__ == "__main__":
    sys.exit(main())
