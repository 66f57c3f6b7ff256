"""Models with random weights, for tests that compare two ways of running one."""

import json

import pytest

from clozejax.families import build_encoder, family_of
from clozejax.objectives import ObjectiveSettings, build_objective
from clozejax.store.saved import ModelConfig, SavedModel
from clozejax.tasks import TASKS
from clozejax.tasks.settings import Columns, TaskSettings
from tests import samples

SETTINGS = {
    "classify": {"labels": ("pet", "cow", "owl"), "columns": Columns(texts=1)},
    "tag": {"labels": ("O", "B-WHO", "B-AT", "I-AT"), "head": "crf"},
    "choice": {"columns": Columns(texts=2)},
    "parse": {"labels": ("", "NP", "S"), "tags": ("N", "V"), "head": "chart"},
    "qa": {"columns": Columns(texts=2)},
    "rank": {"columns": Columns(texts=2)},
}


def saved_model(tokenizer, encoder="bert", objective=None, task=None, max_length=64, **changes):
    shape = samples.architecture(encoder, **{"vocab_size": tokenizer.vocab_size} | changes)
    template = tokenizer.template(family_of(shape).template)
    settings = task and TaskSettings(task, max_length, **SETTINGS[task])
    if settings:
        shape = shape.for_task(TASKS[task].heads[settings.head].pooled, False)
        problem = TASKS[task](build_encoder(shape), template, settings)
    else:
        objective = objective or family_of(shape).objectives[0]
        shape = shape.for_objective(objective, False)
        problem = build_objective(build_encoder(shape), template, ObjectiveSettings(objective))
    description = ModelConfig(
        shape, template.pattern, tokenizer.roles, max_length, objective, task=settings
    )
    return SavedModel(description, tokenizer, samples.random_params(problem))


def close_to(value, within=1e-4):
    """Equals any JSON value that differs from this one only in the rounding of its floats."""
    return json.loads(
        json.dumps(value), parse_float=lambda text: pytest.approx(float(text), within, within)
    )
