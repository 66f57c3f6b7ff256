"""Finds the model that a run trains: a new one, that of `init_from`, or the one that it resumes."""

import dataclasses
import logging
from collections.abc import Iterator
from typing import NamedTuple

import jax

from clozejax.devices.mesh import path_name
from clozejax.disk.cache import fingerprint
from clozejax.errors import InputError, Unavailable, flag
from clozejax.layers.architecture import Params
from clozejax.runs.branch import Parent
from clozejax.runs.new_words import WantedWords, with_new_words, with_vocabulary
from clozejax.runs.pretraining import PretrainingData
from clozejax.runs.training_data import TrainingData
from clozejax.runs.workdir import Workdir
from clozejax.spec.keys import RunSpec
from clozejax.spec.learning_rate import LearningRates, choose_learning_rates, suggest_learning_rates
from clozejax.spec.resolve import architecture_for_run, inherit_from_model, with_family_recipe
from clozejax.store.huggingface.hub import download_on_all_hosts
from clozejax.store.locate import open_model
from clozejax.store.runs import RunRecord, params_bit_sum, read_run
from clozejax.store.saved import SavedModel

log = logging.getLogger(__name__)


class StartingModel(NamedTuple):
    spec: RunSpec
    """The spec, with what the model of `init_from` decides."""
    model: SavedModel
    """Its `params` are those of `init_from`. A restart that does not need them has none."""
    checksum: str
    """The checksum that the weights of `init_from` had when the run began, if it has any."""


def _with_problem(spec: RunSpec, data: TrainingData, start: SavedModel) -> SavedModel:
    architecture = architecture_for_run(spec, start.config.architecture)
    config = dataclasses.replace(start.config, architecture=architecture)
    return data.with_problem(spec, dataclasses.replace(start, config=config))


def fingerprints(data: TrainingData, words: WantedWords) -> dict[str, str]:
    """Returns, by config key, a fingerprint of the contents that a restart must find unchanged."""
    return data.fingerprints() | ({"tokenizer.add_words": fingerprint(words)} if words else {})


def for_new_run(
    spec: RunSpec,
    data: TrainingData,
    words: WantedWords,
    loaded: SavedModel | None,
    parent: Parent | None,
) -> StartingModel:
    """Returns a new run's model. `loaded` is the model of `init_from`, if that is in memory."""
    if parent:
        # Its weights come later, with the rest of its checkpoint.
        start = read_run(parent.path, parent.step, weights=False)
        spec = inherit_from_model(spec, start.config)
        model, checksum = _with_problem(spec, data, start), ""
    elif spec.init_from:
        download_on_all_hosts(spec.init_from)
        start = loaded or open_model(spec.init_from)
        spec = data.with_method(spec, start.config)
        spec = inherit_from_model(with_family_recipe(spec, start.config), start.config)
        model, checksum = _with_problem(spec, data, start), params_bit_sum(start)
        suggested = suggest_learning_rates(spec, model.params, model.config.task)
        spec = choose_learning_rates(spec, suggested)
    else:
        assert isinstance(data, PretrainingData)
        download_on_all_hosts(spec.tokenizer.path)
        model, checksum = data.new_model(spec), ""
    if words:
        model = with_new_words(model, words, data.texts())
    return StartingModel(spec, model, checksum)


def _is_same_design(start: SavedModel, stored: SavedModel, has_new_words: bool) -> bool:
    """Says whether a run's model has the architecture and the tokenizer of its start."""
    before = stored.config.architecture
    now = dataclasses.replace(start.config.architecture, vocab_size=before.vocab_size)
    same_tokenizer = start.tokenizer.definition == stored.tokenizer.definition
    return now == before and (has_new_words or same_tokenizer)


def spec_for_restart(spec: RunSpec, workdir: Workdir, resumed: RunRecord) -> RunSpec:
    """Completes a restart's spec with what its starting model decided when the run began."""
    if not spec.starts_from:
        return spec
    # Another release might suggest another learning rate.
    before = workdir.spec()
    if spec.task.frozen is None:
        spec = spec.changed({"task.frozen": before.task.frozen})
    rates = LearningRates(before["optimizer.learning_rate"], before.optimizer.head_rate)
    return choose_learning_rates(inherit_from_model(spec, resumed.config), rates)


def for_restart(
    spec: RunSpec,
    data: TrainingData,
    words: WantedWords,
    loaded: SavedModel | None,
    workdir: Workdir,
    resumed: RunRecord,
) -> StartingModel:
    """Returns the model of the run in `workdir`, and refuses a restart that would change it."""
    # Another release might train another tokenizer.
    model = SavedModel(resumed.config, resumed.tokenizer(workdir.path), {})
    spec = spec_for_restart(spec, workdir, resumed)
    workdir.check_restart(spec, fingerprints(data, words), resumed)
    starts_over = workdir.starts_over(resumed)
    download_on_all_hosts(spec.init_from)
    try:
        start = loaded or (open_model(spec.init_from) if spec.init_from else None)
    except (InputError, Unavailable):
        # A run that goes on from a checkpoint can do without its starting model.
        if starts_over or data.cross_validates(spec):
            raise
        start = None
    if start:
        adapted = _with_problem(spec, data, start)
        if resumed.start_checksum and (
            resumed.start_checksum != params_bit_sum(start)
            or not _is_same_design(adapted, model, has_new_words=bool(words))
        ):
            raise InputError(
                f"{workdir.path} holds a run that began from another model than {spec.init_from} "
                f"is now. Choose a new {flag('workdir')} to train from this one."
            )
        if starts_over or not spec.pretrains:
            params = with_vocabulary(adapted, model.tokenizer).params
            model = dataclasses.replace(model, params=params)
    return StartingModel(spec, model, resumed.start_checksum)


def match_pretrained(wanted: Params, pretrained: Params) -> Params:
    """Returns a tree like `wanted`, with pretrained arrays where they fit and None elsewhere."""
    known = {path_name(path): array for path, array in jax.tree.leaves_with_path(pretrained)}

    def match(path: jax.tree_util.KeyPath, like: jax.ShapeDtypeStruct) -> jax.Array | None:
        array = known.get(path_name(path))
        return array if array is not None and array.shape == like.shape else None

    return jax.tree.map_with_path(match, wanted)


def log_new_weights(matched: Params) -> None:
    log.info("Newly initialised weights: %s.", ", ".join(_new_parts(matched)) or "none")


def _new_parts(matched: Params) -> Iterator[str]:
    """Names each weight that has no pretrained value, or its module if all of that is new."""
    for name, part in sorted(matched.items()):
        if jax.tree.leaves(part):
            if isinstance(part, dict):
                yield from (f"{name}/{inner}" for inner in _new_parts(part))
        elif part != {}:
            yield name
