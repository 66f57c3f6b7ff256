"""Runs a page's `sh` and `python` blocks in order, in this process and the current folder.

`hf:NAME` becomes a stand-in, and a run gets two steps and a small model. A Slurm job is checked by
its script, and then trains here. Nothing else about an example changes.
"""

import contextlib
import json
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import clozejax
from clozejax.main import main
from clozejax.store.runs import RunRecord
from tests.docs.stand_ins import HUB, write_files
from tests.launch.conftest import World
from tests.samples import ROOT

# .ci/run, test_install.py and compiled/test_plan.py do these.
ELSEWHERE = ("make ", "pip install ", "clozejax doctor", "python -m venv planning", "planning/bin/")
SHORT = {"train.steps": 2, "train.eval_batches": 1}
SMALL = {"model.width": 16, "model.layers": 1, "model.ffn_width": 16, "model.heads": 2}
SMALL |= {"tokenizer.vocab_size": 300, "train.batch_size": 16}


def blocks(page):
    text = page.read_text(encoding="utf-8")
    if page.suffix != ".ipynb":
        return re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", text)
    cells = json.loads(text)["cells"]
    return [("python", "".join(x["source"])) for x in cells if x["cell_type"] == "code"]


def shrunk(init_from):
    return SHORT if init_from else SHORT | SMALL


def lines_of(block):
    return block.replace("\\\n", "").splitlines()


def run_command(line):
    program, *words = shlex.split(line, comments=True)
    if program == "launch/slurm.sh":
        with tempfile.TemporaryDirectory() as folder:
            # Its sbatch is a stand-in.
            environment = World(Path(folder), ROOT).environment
            subprocess.run([program, "--dry-run", *words], env=environment, check=True)
        nodes, gpus = (int(words[words.index(x) + 1]) for x in ("--nodes", "--gpus-per-node"))
        words = words[words.index("--config") :]
        # Its clozejax is a stand-in too, so this is the check that it would have made.
        assert main(["plan", "--check", f"--devices={nodes * gpus}", *words]) == 0, line
    else:
        assert program == "clozejax", line
    out = Path(words[-1]) if words[-2:-1] == [">"] else None
    words = words[:-2] if out else words
    if words[0] in ("--config", "train", "prepare"):
        words = [word for word in words if not word.startswith("--config.train.epochs=")]
        keys = shrunk("init_from" in line)
        if parent := re.search(r"resume_from=(\S+)", line):
            keys = {"train.steps": RunRecord.read(Path(parent[1])).steps + 2}
        words += [f"--config.{key}={value}" for key, value in keys.items()]
    with contextlib.ExitStack() as stack:
        if out:
            file = stack.enter_context(out.open("w", encoding="utf-8"))
            stack.enter_context(contextlib.redirect_stdout(file))
        assert main(words) == 0, line
    assert not out or out.stat().st_size, line


def run_page(page, models):
    def stand_in(match):
        assert match[1] in HUB, f"{match[0]} needs a stand-in"
        return str(models / match[1])

    def short(config, init_from=None, *rest, overrides=(), train_=clozejax.train, **options):
        overrides = dict(overrides) | shrunk(init_from)
        return train_(config, init_from, *rest, overrides=overrides, **options)

    write_files(Path())
    names = {}
    for kind, written in blocks(page):
        assert kind in ("sh", "python", "text", "toml"), f"Say what this block is:\n{written}"
        if kind in ("text", "toml"):
            continue
        code = re.sub(r"hf:([\w.-]+/[\w.-]+)", stand_in, written)
        if kind == "python":
            with mock.patch.object(clozejax, "train", short):
                exec(compile(code, page.name, "exec"), names)
            continue
        for line in lines_of(code):
            if not line.startswith(ELSEWHERE):
                run_command(line)


if __name__ == "__main__":
    run_page(*map(Path, sys.argv[1:]))
    print(clozejax.__file__)
