"""From a spec to a model and a job, for a new run or a restart, on a corpus or for a task."""

import dataclasses
import logging
import re
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from clozejax.devices.mesh import path_name
from clozejax.disk.cache import fingerprint
from clozejax.errors import InputError
from clozejax.families import build_encoder
from clozejax.io.options import READER_VERSION
from clozejax.layers.architecture import Execution, Params
from clozejax.runs.finetuning import Examples
from clozejax.runs.job import Job, TrainingData
from clozejax.runs.new_words import wanted_words, with_new_words, with_vocabulary
from clozejax.runs.pretraining import Text
from clozejax.runs.workdir import Workdir
from clozejax.spec.keys import RunSpec
from clozejax.spec.resolve import adopt, fitted, with_rates
from clozejax.store.locate import open_model
from clozejax.store.runs import RunRecord, weights_checksum
from clozejax.store.saved import SavedModel

log = logging.getLogger(__name__)

_RELATIVE_STEP = 0.02


class Start(NamedTuple):
    spec: RunSpec
    """With what `init_from` decides."""
    material: TrainingData
    model: SavedModel
    """It has weights only if the run is about to start from them."""
    earlier: RunRecord | None
    start_checksum: str
    """Of the weights of `init_from`, when the run began."""

    @property
    def files(self) -> list[object]:
        """Gives the data's files, and one that stands for each other local input of the run."""
        spec, others = self.spec, list[Path]()
        for source in (spec.init_from, spec.tokenizer.path, spec.tokenizer.add_words):
            if source and isinstance(source, str) and "://" not in source:
                path = Path(re.sub(r"@\d+$", "", source))
                inside = ("model/tokenizer.json", "tokenizer.json", "config.json")
                others += filter(Path.is_file, [path, *(path / name for name in inside)])
        return [*self.material.files, *others]

    def job(self, execution: Execution | None = None) -> Job:
        encoder = build_encoder(self.model.config.architecture, execution)
        return self.material.job(self.spec, self.model, encoder)


def suited_rate(start: SavedModel) -> float:
    """A peak rate for going on from trained weights: larger for larger weights and narrower layers.

    An Adam step moves each weight by about the rate, and so a layer's output by about
    rate × √width ÷ (the weights' size) of itself.
    """
    leaves = jax.tree.leaves_with_path(start.params)
    kernels = [x for path, x in leaves if re.fullmatch(r"\w+/blocks?/.*kernel", path_name(path))]
    size = np.sqrt(sum(np.square(x).sum() for x in kernels) / sum(x.size for x in kernels))
    return float(_RELATIVE_STEP * size / start.config.architecture.width**0.5)


def _adapted(spec: RunSpec, material: TrainingData, start: SavedModel) -> SavedModel:
    shape = fitted(spec, start.config.architecture)
    description = dataclasses.replace(start.config, architecture=shape)
    return material.adapted(spec, dataclasses.replace(start, config=description))


def _reopened(spec: RunSpec, needed: bool) -> SavedModel | None:
    """Opens `init_from` for a restart. One that goes on from a checkpoint may do without it."""
    try:
        return open_model(spec.init_from)
    except InputError:
        if needed:
            raise
        return None


def _is_same_design(start: SavedModel, stored: SavedModel, has_new_words: bool) -> bool:
    """Says whether a run's model has the architecture and the tokenizer of its start."""
    before = stored.config.architecture
    now = dataclasses.replace(start.config.architecture, vocab_size=before.vocab_size)
    same_tokenizer = start.tokenizer.definition == stored.tokenizer.definition
    return now == before and (has_new_words or same_tokenizer)


def _material(
    spec: RunSpec, workdir: Workdir, earlier: RunRecord | None, reader_version: int
) -> TrainingData:
    """Reads the data. New data may fail only because a stored run's keys were applied to it."""
    try:
        if spec.pretrains:
            return Text(spec, earlier, reader_version)
        return Examples(spec, reader_version)
    except InputError as error:
        if not earlier or workdir.spec().data.train == spec.data.train:
            raise
        raise InputError(
            f"{workdir.path} holds a run on {workdir.spec().data.train}, and a restart keeps its "
            f"keys. For other data, choose a new --workdir. With those keys: {error}"
        ) from None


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
    material = _material(spec, workdir, earlier, reader_version)
    if words:
        material.fingerprints = material.fingerprints | {"tokenizer.add_words": fingerprint(words)}
    start = None
    if earlier:
        # Another release might train another tokenizer, so a restart takes the one it began with.
        model = SavedModel(earlier.config, earlier.tokenizer(workdir.path), {})
        if spec.init_from:
            spec = adopt(spec, model.config.architecture, model.config.objective)
            before = workdir.spec()
            spec = with_rates(spec, before["optimizer.learning_rate"], before.optimizer.head_rate)
        workdir.check_restart(spec, material.fingerprints, earlier)
        starts_over = workdir.starts_over(earlier)
        if spec.init_from:
            start = loaded or _reopened(spec, needed=starts_over)
        if start:
            adapted = _adapted(spec, material, start)
            if earlier.start_checksum and (
                earlier.start_checksum != weights_checksum(start)
                or not _is_same_design(adapted, model, has_new_words=bool(words))
            ):
                raise workdir.other_start(spec.init_from)
            if starts_over:
                params = with_vocabulary(adapted, model.tokenizer).params
                model = dataclasses.replace(model, params=params)
    elif spec.init_from:
        start = loaded or open_model(spec.init_from)
        spec = adopt(spec, start.config.architecture, start.config.objective)
        model = _adapted(spec, material, start)
        lr_multiplier, head_rate = material.rates(model)
        spec = with_rates(spec, lr_multiplier * suited_rate(model), head_rate)
    else:
        assert isinstance(material, Text)
        model = material.new_model(spec)
    if words and not earlier:
        model = with_new_words(model, words, material.texts())
    checksum = weights_checksum(start) if start else ""
    if earlier:
        checksum = earlier.start_checksum
    return Start(spec, material, model, earlier, checksum)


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
