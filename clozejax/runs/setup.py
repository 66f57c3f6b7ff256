"""From a spec to a model and a job, for a new run or a restart, on a corpus or for a task."""

import dataclasses
import logging
import re
from typing import Any, NamedTuple

import jax
import numpy as np

from clozejax.data.cache import fingerprint
from clozejax.data.records import READER_VERSION
from clozejax.devices.mesh import path_name
from clozejax.families import build_encoder
from clozejax.layers.architecture import Execution, Params
from clozejax.runs.finetuning import Examples
from clozejax.runs.job import Job, Material
from clozejax.runs.new_words import wanted_words, with_new_words, with_vocabulary
from clozejax.runs.pretraining import Text
from clozejax.runs.workdir import Workdir
from clozejax.spec.keys import RunSpec
from clozejax.spec.resolve import adopt, fitted, with_rates
from clozejax.store.locate import open_model
from clozejax.store.runs import RunRecord
from clozejax.store.saved import SavedModel

log = logging.getLogger(__name__)

_RELATIVE_STEP = 0.02


class Start(NamedTuple):
    spec: RunSpec
    """With what `init_from` decides."""
    material: Material
    model: SavedModel
    """It has weights only if the run is about to start from them."""
    earlier: RunRecord | None

    def job(self, execution: Execution | None = None) -> Job:
        encoder = build_encoder(self.model.description.architecture, execution)
        return self.material.job(self.spec, self.model, encoder)


def suited_rate(start: SavedModel) -> float:
    """A peak rate for going on from trained weights: larger for larger weights and narrower layers.

    An Adam step moves each weight by about the rate, and so a layer's output by about
    rate × √width ÷ (the weights' size) of itself.
    """
    leaves = jax.tree.leaves_with_path(start.params)
    kernels = [x for path, x in leaves if re.fullmatch(r"\w+/blocks?/.*kernel", path_name(path))]
    size = np.sqrt(sum(np.square(x).sum() for x in kernels) / sum(x.size for x in kernels))
    return float(_RELATIVE_STEP * size / start.description.architecture.width**0.5)


def _adapted(spec: RunSpec, material: Material, start: SavedModel) -> SavedModel:
    shape = fitted(spec, start.description.architecture)
    description = dataclasses.replace(start.description, architecture=shape)
    return material.adapted(spec, dataclasses.replace(start, description=description))


def starting_point(
    spec: RunSpec,
    workdir: Workdir,
    loaded: SavedModel | None = None,
    reader_version: int = READER_VERSION,
) -> Start:
    """`loaded` is the model of `init_from`, if that is in memory. Nothing is written."""
    earlier, words = workdir.earlier_run(), wanted_words(spec)
    if earlier:
        reader_version = earlier.reader_version
    material = (
        Text(spec, earlier, reader_version) if spec.pretrains else Examples(spec, reader_version)
    )
    if words:
        material.fingerprints = material.fingerprints | {"tokenizer.add_words": fingerprint(words)}
    if earlier:
        # Another release might train another tokenizer, so a restart takes the one it began with.
        model = SavedModel(earlier.description, earlier.tokenizer(workdir.path), {})
        if spec.init_from:
            spec = adopt(spec, model.description.architecture, model.description.objective)
            before = workdir.spec()
            spec = with_rates(spec, before["optimizer.learning_rate"], before.optimizer.head_rate)
        workdir.check_restart(spec, material.fingerprints, earlier)
        if spec.init_from and workdir.starts_over(earlier):
            start = _adapted(spec, material, loaded or open_model(spec.init_from))
            model = dataclasses.replace(
                model, params=with_vocabulary(start, model.tokenizer).params
            )
    elif spec.init_from:
        start = loaded or open_model(spec.init_from)
        spec = adopt(spec, start.description.architecture, start.description.objective)
        model = _adapted(spec, material, start)
        pace, head_rate = material.rates(model)
        spec = with_rates(spec, pace * suited_rate(model), head_rate)
    else:
        assert isinstance(material, Text)
        model = material.new_model(spec)
    if words and not earlier:
        model = with_new_words(model, words, material.texts())
    return Start(spec, material, model, earlier)


def match_pretrained(wanted: Params, pretrained: Params) -> Params:
    """A tree like `wanted`, with the pretrained arrays where they fit and None elsewhere."""
    known = {path_name(path): array for path, array in jax.tree.leaves_with_path(pretrained)}
    new = []

    def match(path: Any, shape: Any) -> Any:
        array = known.get(path_name(path))
        if array is None or array.shape != shape.shape:
            new.append(path_name(path))
            return None
        return array

    matched = jax.tree.map_with_path(match, wanted)
    log.info("Newly initialised weights: %s.", ", ".join(new) or "none")
    return matched
