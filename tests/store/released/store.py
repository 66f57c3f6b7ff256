"""Makes a release's archive: `PYTHONPATH=ITS_CHECKOUT python store.py version-N.tar.xz`.

It holds what the release stores, the data, and in `answers/` what the release printed or logged.
N is the version of the release's models, and picks a function of `RECIPES`.
"""

import contextlib
import json
import os
import random
import shutil
import signal
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import clozejax
from clozejax.main import main

SOUNDS = {"cat": "purrs", "dog": "barks", "cow": "moos", "owl": "hoots"}
PLACES = ["in the barn", "at night", "by the river", "on the hill", "all day"]
BRIEF = "train.steps=8 train.batch_size=8 train.log_every=1 train.eval_every=4 train.unroll=False"
BRIEF += " train.checkpoint_every=100 data.max_length=24"
SMALL = f"{BRIEF} data.train=text.txt data.hold_out=0.1 tokenizer.vocab_size=280 model.width=8"
SMALL += " model.heads=2 model.layers=1 model.ffn_width=12 model.dropout=0.05"
TASK = f"{BRIEF} data.train=labelled.jsonl data.valid=labelled.jsonl"
WORDS = "tokenizer.kind=word model.characters=1 model.cutoffs=12,18"
PAIRS = [["The cat purrs.", "The owl hoots at night."], ["A dog", "moos"]]


def arguments(command, keys):
    return [*command.split(), *(f"--config.{key}" for key in keys.split())]


def run(command, keys="", code=0, answers=None):
    printed = f"answers/{answers}" if answers else os.devnull
    with open(printed, "w", encoding="utf-8") as file, contextlib.redirect_stdout(file):
        assert main(arguments(command, keys)) == code


@contextlib.contextmanager
def terminated(after):
    """Sends SIGTERM as the loop takes its batch for that step, counted over all runs."""
    from clozejax.training import loop

    put, taken = loop.put_batch, []

    def counted(*arguments):
        taken.append(None)
        if len(taken) == after:
            signal.raise_signal(signal.SIGTERM)
        return put(*arguments)

    with mock.patch.object(loop, "put_batch", counted):
        yield


def interrupt(name, config, keys, answer):
    run(f"--config {config} --workdir whole", keys)
    Path("whole/metrics.jsonl").rename(f"answers/{name}.metrics.jsonl")
    shutil.rmtree("whole")
    with terminated(after=5):
        run(f"--config {config} --workdir {name}", keys, code=75)
    run(f"{answer} {name} lines.txt", answers=f"{name}.jsonl")


def write_data():
    rng = random.Random(0)
    animals = rng.choices(list(SOUNDS), k=240)
    lines = [f"The {animal} {SOUNDS[animal]} {rng.choice(PLACES)}." for animal in animals]
    Path("text.txt").write_text("\n\n".join(lines) + "\n")
    Path("lines.txt").write_text("The cat purrs at night.\nThe owl barks, Zoë!\n", "utf-8")
    records = ({"text": x, "label": y} for x, y in zip(lines[:32], animals, strict=False))
    Path("labelled.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


def store_version_2():
    write_data()
    Path("answers").mkdir()
    run("--config bert:tiny --workdir finished", f"{SMALL} model.positions=learned")
    run("--config xlnet:tiny --workdir xlnet", SMALL)
    interrupt("interrupted", "cloze:tiny", SMALL, "score")
    interrupt("characters", "cloze:tiny", f"{SMALL} {WORDS}", "score")
    frozen = f"{TASK} init_from=finished task.frozen=True"
    interrupt("frozen", "finetune:classify", frozen, "predict")

    sweep = "sweep --config finetune:classify --rates 0.03,0.001 --seeds 0 --workdir"
    run(f"{sweep} sweep", f"{TASK} init_from=finished")
    with terminated(after=8 + 5):
        run(f"{sweep} interrupted-sweep", f"{TASK} init_from=finished", code=75)

    run("export sweep export")
    run("export finished huggingface --format huggingface")
    run("export xlnet huggingface-xlnet --format huggingface")
    run("export sweep huggingface-task --format huggingface")
    shutil.rmtree("xlnet")
    pooled = shutil.copytree("huggingface", "pooled")
    Path(pooled, "1_Pooling").mkdir()
    Path(pooled, "1_Pooling/config.json").write_text('{"pooling_mode_max_tokens": true}')
    run("export pooled huggingface-pooled --format huggingface")
    shutil.rmtree(pooled)

    for name in ("finished", "huggingface", "huggingface-xlnet"):
        run(f"score {name} lines.txt", answers=f"{name}.jsonl")
    for name in ("sweep", "export", "huggingface-task"):
        run(f"predict {name} lines.txt", answers=f"{name}.jsonl")
    run("embed huggingface-pooled lines.txt --out answers/huggingface-pooled.npy")
    run("score finished lines.txt --html page.html")
    rows = {str(path): clozejax.load(path).tokenize(PAIRS) for path in Path().glob("huggingface*")}
    ids = {name: [row[k].tolist() for k in ("tokens", "type_ids")] for name, row in rows.items()}
    Path("answers/pairs.json").write_text(json.dumps({"texts": PAIRS, "ids": ids}))


def write_repeats():
    """Each text is there twice or more, so a split by row differs from a split by text."""
    rng = random.Random(1)
    cases = [(animal, place) for animal in SOUNDS for place in PLACES] * 2
    rng.shuffle(cases)
    labelled, tagged = [], []
    for animal, place in cases:
        words = ["Dr.", animal, SOUNDS[animal], *place.split(), "for", "jo.bloggs@farm.example"]
        labelled.append({"text": " ".join(words[1:-2]), "label": rng.choice(["yes", "no"])})
        tags = ["O", "B-WHO", *["O"] * (len(words) - 3), "B-MAIL"]
        tagged.append({"words": [*words, ".", "--"], "tags": [*tags, "O", "O"]})
    # A dot between letters mostly ends a word here, so no general rule keeps the address whole.
    tagged += [{"words": ["cat", "@", "barn", ".", "owl"] * 3, "tags": ["O"] * 15}] * 30
    for name, records in (("repeats", labelled), ("tagged", tagged)):
        Path(f"{name}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    Path("raw.txt").write_text("Dr. owl hoots -- for jo.bloggs@farm.example.\nA cat, at night.\n")


def store_version_3():
    write_data()
    write_repeats()
    Path("answers").mkdir()
    commands = {}

    def finish(name, config, keys):
        commands[name] = arguments(f"{config} --workdir {name}", keys)
        run(f"{config} --workdir {name}", keys)

    def stop(name, config, keys, answer):
        commands[name] = arguments(f"--config {config} --workdir {name}", keys)
        interrupt(name, config, keys, answer)

    finish("finished", "--config bert:tiny", f"{SMALL} model.positions=learned")
    stop("interrupted", "cloze:tiny", SMALL, "score")
    converting = f"{BRIEF} init_from=finished data.train=text.txt data.hold_out=0.1"
    finish("conversion", "--config convert", converting)
    stop("interrupted-conversion", "convert", converting, "score")
    repeats = f"{BRIEF} init_from=finished data.train=repeats.jsonl"
    stop("interrupted-task", "finetune:classify", repeats, "predict")
    tagging = f"{BRIEF} init_from=finished data.train=tagged.jsonl data.max_length=64"
    finish("tagger", "--config finetune:tag", tagging)
    stop("interrupted-tagger", "finetune:tag", tagging, "predict")

    sweep = "sweep --config finetune:classify --rates 0.03,0.001 --seeds 0"
    finish("sweep", sweep, repeats)
    commands["interrupted-sweep"] = arguments(f"{sweep} --workdir interrupted-sweep", repeats)
    with terminated(after=8 + 5):
        run(f"{sweep} --workdir interrupted-sweep", repeats, code=75)

    for kind in ("orbax", "huggingface", "onnx"):
        run(f"export tagger {kind} --format {kind}")
    for name in ("finished", "conversion"):
        run(f"score {name} lines.txt", answers=f"{name}.jsonl")
    run("predict sweep lines.txt", answers="sweep.jsonl")
    for name in ("tagger", "orbax", "huggingface"):
        run(f"predict {name} raw.txt", answers=f"{name}.jsonl")
    Path("answers/commands.json").write_text(json.dumps(commands))
    # Charts are large, and one page is enough to show that such pages stay ours.
    for page in sorted({*Path().rglob("report.html")} - {Path("finished/report.html")}):
        page.unlink()


RECIPES = {"version-2.tar.xz": store_version_2, "version-3.tar.xz": store_version_3}


def anonymous(entry):
    """TensorBoard's files are named after the machine."""
    entry.uid, entry.gid, entry.uname, entry.gname, entry.mtime = 0, 0, "", "", 0
    return None if entry.name.endswith("tensorboard") else entry


def pack(target):
    # Orbax writes the absolute path here, and never reads it.
    for mark in Path().rglob("commit_success.txt"):
        mark.write_text(mark.read_text().replace(f"{Path.cwd()}/", ""))
    with tarfile.open(target, "w:xz") as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path, filter=anonymous)


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        RECIPES[target.name]()
        pack(target)
