"""Tiny models with random weights."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np

import clozejax
from benchmarks.tiny.data import SENTENCES
from clozejax.families import architecture_of, build_encoder, family_of
from clozejax.layers.architecture import Params
from clozejax.objectives import ObjectiveSettings, build_objective
from clozejax.problem import Problem
from clozejax.store.saved import ModelConfig, SavedModel
from clozejax.tasks import TASKS
from clozejax.tasks.settings import TaskSettings
from clozejax.text.pooling_config import PoolingConfig
from clozejax.text.vocabulary import train_tokenizer

MAX_LENGTH = 64
SIZES: dict[str, Any] = {"width": 16, "layers": 1, "heads": 2, "ffn_width": 32}
BERT: dict[str, Any] = {"positions": "learned", "pre_norm": False, "max_positions": MAX_LENGTH}
TASK_SETTINGS = {
    "classify": TaskSettings("classify", MAX_LENGTH, ("NEGATIVE", "POSITIVE")),
    "tag": TaskSettings("tag", MAX_LENGTH, ("O", "B-animal", "B-place", "I-place")),
}


def random_params(problem: Problem) -> Params:
    """Draws every weight with NumPy, which saves compiling the initialiser."""
    random = np.random.default_rng(0)

    def draw(path: Any, like: jax.ShapeDtypeStruct) -> np.ndarray:
        mean = 1.0 if path[-1].key == "scale" else 0.0
        return random.normal(mean, 0.25, like.shape).astype(np.float32)

    return jax.tree.map_with_path(draw, jax.eval_shape(problem.init, jax.random.key(0)))


def write_model(kind: str, folder: Path) -> None:
    """Writes a model with the head of `masked`, of `cloze` or of a task, or a `sentence` model.

    All but `cloze` are BERTs in Hugging Face folders, so that the peers can read them too.
    """
    tokenizer = train_tokenizer(SENTENCES, "wordpiece", 300, True)
    sizes = SIZES | {"vocab_size": tokenizer.vocab_size}
    if kind == "cloze":
        architecture = architecture_of("two_tower", **sizes)
    else:
        architecture = architecture_of("bert", **sizes, **BERT, pooler=kind == "classify")
    pattern = family_of(architecture).template
    encoder, template = build_encoder(architecture), tokenizer.template(pattern)
    config = ModelConfig(architecture, pattern, tokenizer.roles, MAX_LENGTH)
    problem: Problem
    if task := TASK_SETTINGS.get(kind):
        problem, config = (
            TASKS[kind](encoder, template, task),
            dataclasses.replace(config, task=task),
        )
    else:
        objective = family_of(architecture).objectives[0]
        problem = build_objective(encoder, template, ObjectiveSettings(objective))
        config = dataclasses.replace(config, objective=objective)
    if kind == "sentence":
        pooling = dataclasses.asdict(PoolingConfig(MAX_LENGTH))
        config = dataclasses.replace(config, sentence_pooling=pooling)
    model = clozejax.Model(SavedModel(config, tokenizer, random_params(problem)))
    if kind == "cloze":
        model.save(folder)
    else:
        model.save(folder, format="huggingface")
