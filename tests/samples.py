"""Small inputs that tests make for themselves."""

import json
import random
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from clozejax.families import architecture_of, build_encoder, family_of
from clozejax.layers.architecture import Execution
from clozejax.objectives import ObjectiveSettings, build_objective
from clozejax.text.spelling import Lexicon
from clozejax.text.template import SpecialIds, Template, stack_rows

ROOT = Path(__file__).parent.parent
REAL_DATA = ROOT.parent / "shared" / "data"
needs_real_data = pytest.mark.skipif(not REAL_DATA.is_dir(), reason="no ../shared/data")
COMMAND = [sys.executable, "-m", "clozejax.main"]

VOCAB = 40
SPECIALS = SpecialIds(pad=0, unk=1, cls=2, sep=3, mask=4, reserved=(0, 1, 2, 3, 4))
SOUNDS = {"cat": "purrs", "dog": "barks", "cow": "moos", "owl": "hoots"}
PLACES = ["in the barn", "at night", "by the river", "on the hill", "all day"]


def sentence(rng):
    animal = rng.choice(list(SOUNDS))
    return f"The {animal} {SOUNDS[animal]} {rng.choice(PLACES)}."


def prose(paragraphs, seed=0):
    """Text with one thing to learn: each animal has its own sound."""
    rng = random.Random(seed)
    lines = (" ".join(sentence(rng) for _ in range(rng.randint(1, 5))) for _ in range(paragraphs))
    return "\n\n".join(lines) + "\n"


def train_arguments(preset, corpus, workdir, **changes):
    """A preset's `tiny`, shrunk; `cnn` is `cloze` on characters. `a__b=5` sets the key a.b."""
    if preset == "cnn":
        own = {"tokenizer__kind": "word", "model__characters": 2, "model__cutoffs": "12,18"}
        return train_arguments("cloze", corpus, workdir, **own | changes)
    keys = {
        "data.train": corpus,
        "data.max_length": 32,
        "data.hold_out": 0.1,
        "tokenizer.vocab_size": 200 if preset == "bert" else 330,
        "model.width": 32,
        "model.layers": 1 if preset == "cloze" else 2,
        "model.ffn_width": 64,
        "model.dropout": 0.05,
        "optimizer.name": "adamw",
        "optimizer.learning_rate": 1e-2 if preset == "cloze" else 5e-3,
        "train.steps": 120,
        "train.batch_size": 8,
        "train.unroll": False,
        "train.log_every": 1,
        "train.eval_every": 40,
        "train.checkpoint_every": 20,
        "train.keep_every": 40,
    }
    if preset == "xlnet":
        keys |= {"objective.memory": 12, "objective.reuse": 8, "objective.reverse": True}
    keys |= {name.replace("__", "."): value for name, value in changes.items()}
    flags = [f"--config.{name}={value}" for name, value in keys.items()]
    return ["--config", f"{preset}:tiny", "--workdir", str(workdir), *flags]


def logged(workdir):
    """`metrics.jsonl` without what depends on the clock."""
    lines = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    timed = ("tokens_per_second", "seconds", "data_wait")
    return [{name: value for name, value in line.items() if name not in timed} for line in lines]


def logged_as_released(workdir):
    """`logged`, without the fields that earlier releases did not write."""
    added = ("mean_loss", "max_loss", "skipped_updates", "param_norm")
    return [{k: x for k, x in line.items() if k not in added} for line in logged(workdir)]


def architecture(encoder="two_tower", **changes):
    own = {
        "two_tower": {},
        "bert": {"positions": "learned", "pre_norm": False, "max_positions": 128},
        "xlnet": {"positions": "relative", "pre_norm": False},
        "modernbert": {"positions": "rotary", "bias": False, "window": 2, "global_every": 2},
        "mpnet": {"positions": "learned", "pre_norm": False, "max_positions": 128},
        "deberta": {"positions": "relative", "pre_norm": False, "buckets": 4, "max_distance": 6},
        "gpt2": {"positions": "learned", "max_positions": 128},
    }[encoder]
    shape = {"vocab_size": VOCAB, "width": 16, "layers": 2, "heads": 2, "ffn_width": 24}
    return architecture_of(encoder, **shape | own | changes)


def objective(shape, name=None, execution=None, **settings):
    name = name or family_of(shape).objectives[0]
    encoder = build_encoder(shape, execution or Execution())
    lexicon = Lexicon([f"w{index}" for index in range(VOCAB)], 0, (2, 3), 1)
    template = Template(family_of(shape).template, SPECIALS, lexicon if shape.reads_bytes else None)
    return build_objective(encoder, template, ObjectiveSettings(name, **settings))


def random_params(problem, seed=0):
    """Every weight random, so that no zero bias or unit scale can hide a mistake."""
    rng = np.random.default_rng(seed)

    def draw(path, x):
        centre = float(path[-1].key == "scale")
        return rng.normal(centre, 0.25, x.shape).astype(np.float32)

    return jax.tree.map_with_path(draw, jax.eval_shape(problem.init, jax.random.key(0)))


def random_ids(count, seed=0):
    return np.random.default_rng(seed).integers(5, VOCAB, count)


def packed(template, rows, length):
    """A batch from a list of rows, each a list of token lists."""
    laid_out = [[template.lay_out([ids]) for ids in row] for row in rows]
    return stack_rows([template.pack(row, length) for row in laid_out])


def with_words(batch):
    """Gives each text of a batch words of three tokens, one token, two tokens, three, and so on."""
    starts = np.isin((batch["positions"] - 1) % 6, (0, 3, 4))
    return batch | {"word_starts": starts | ~batch["real"]}


def hidden_with_each_token(word_starts):
    """[j, i] says whether token j is token i, or comes later in its word."""
    word, index = np.cumsum(word_starts), np.arange(len(word_starts))
    return (word[:, None] == word) & (index[:, None] >= index)


def assert_hides_whole_words(states, batch):
    """Checks which tokens move `states(batch)`. The batch has as many equal rows as positions."""
    # Row j has another token at position j.
    changed = (batch["tokens"] + np.eye(len(batch["tokens"]), dtype=np.int32)) % VOCAB
    moved = np.any(states(batch) != states(batch | {"tokens": changed}), -1)
    segments, real = batch["segment_ids"][0], batch["real"][0]
    hidden = hidden_with_each_token(batch["word_starts"][0])
    assert hidden[:, real].sum() > real.sum()
    expected = (segments[:, None] == segments) & ~hidden
    np.testing.assert_array_equal(moved[:, real], expected[:, real])


def row_keys(count, seed=0):
    return jax.random.split(jax.random.key(seed), count)
