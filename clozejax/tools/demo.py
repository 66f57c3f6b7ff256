"""Ends the demo with what the model has learnt, and what to try next."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import clozejax
from clozejax.corpus.unigram import unigram_loss
from clozejax.runs.corpora import Corpora
from clozejax.spec.keys import RunSpec
from clozejax.store.runs import RunRecord, read_metrics

_BLANKS = [
    "Return the number [MASK] items in the list.",
    "If the file does not [MASK], an exception is raised.",
    "This method [MASK] be called with no arguments.",
]
_SENTENCES = [
    "The function returns a list of strings.",
    "The function a returns of list strings.",
    "This method is called when the file is closed.",
    "This method are called when the file be closed.",
]


def _program() -> str:
    """Returns how this user can call clozejax, whether or not its environment is active."""
    beside = Path(sys.executable).with_name("clozejax")
    if shutil.which("clozejax") == str(beside):
        return "clozejax"
    if beside.exists():
        return shlex.quote(min(str(beside), os.path.relpath(beside), key=len))
    return f"{shlex.quote(sys.executable)} -m clozejax.main"


def show_tour(spec: RunSpec, workdir: Path) -> None:
    record = RunRecord.read(workdir)
    tokenizer = record.tokenizer(workdir)
    train, valid = Corpora(spec, record.part_bytes, record.reader_version == 1).splits(tokenizer)
    baseline = unigram_loss(train.values(), valid.values(), tokenizer.vocab_size)
    loss = read_metrics(workdir)[-1]["valid_loss"]
    print(f"\nHeld-out loss: {loss:.2f} nats per token. A unigram model's is {baseline:.2f}.")

    model = clozejax.load(workdir)
    print("\nFilled blanks:")
    for text in _BLANKS:
        fillers = model.fill(text, top=3)[0].fillers
        print(f"  {text}\n      " + ", ".join(f"{f.token} ({f.probability:.2f})" for f in fillers))
    print("\nScored sentences (higher is likelier):")
    for score in model.score(_SENTENCES):
        print(f"  {score.pll:7.1f}  {score.text}")

    program, folder = _program(), shlex.quote(str(workdir))
    print(
        f"\nTry next:\n"
        f"  {program} fill {folder} 'Raise an [MASK] if the key is missing.'\n"
        f"  echo 'Return a copy of the list.' | {program} score {folder} - --words\n"
        f"  {program} --config cloze:tiny --workdir runs/mine --config.data.train=YOUR_TEXT"
    )
