"""The versions of the stored formats, and the steps that bring an older file up to today's.

Each step is a function from parsed JSON to parsed JSON. Nothing on disk is rewritten. A field that
is not named here needs no step: its default in the dataclass is what earlier versions did.
"""

import re
from pathlib import Path

from clozejax.disk.json_text import JsonObject
from clozejax.errors import InputError

CONFIG_VERSION = 4
MODEL_VERSION = 4
RUN_VERSION = 4
SWEEP_VERSION = 1
HF_EXPORT_VERSION = 3
ONNX_VERSION = 2

PRIVATE_RUNS_SINCE = 4
"""Runs before this version could be read by everyone, and are made private when they resume."""
KEYS_THAT_TELL_PRESETS_APART = (
    "model.encoder",
    "model.width",
    "model.layers",
    "model.positions",
    "tokenizer.kind",
    "objective.name",
    "objective.teacher",
    "task.name",
)
"""Up to version 3, a config did not name its preset, so a restart compares these keys."""

# Up to model version 2, `layout` held a family's name in place of its template.
_NAMES_OF_TEMPLATES = {
    "cls0* A0 cls0* | cls0* A0 sep0* B1 cls1*": "two_tower",
    "cls0* A0 sep0 | cls0* A0 sep0 B1 sep1": (
        "bert albert deberta deberta-v2 distilbert electra roformer"
    ),
    "cls0* A0 sep0 | cls0* A0 sep0 sep0 B0 sep0": "roberta camembert mpnet xlm-roberta",
    "cls0* A0 sep0 | cls0* A0 sep0 B0 sep0": "modernbert",
    "cls0* A0 | cls0* A0 sep0 B0": "gpt2",
    "A0 sep0 cls2* | A0 sep0 B1 sep1 cls2*": "xlnet",
}
# The fields that each version added to run.json, with the values that stand for an earlier run.
_ADDED_TO_RUNS: dict[int, JsonObject] = {
    2: {"part_bytes": 0},
    3: {"precision": "", "tokenizer_checksum": ""},
    4: {"reader_version": 1, "new_head": False, "start_checksum": ""},
}


def without_version(values: JsonObject, newest: int, path: Path) -> JsonObject:
    """Returns a file's fields without `format_version`, and refuses a version above `newest`."""
    fields = dict(values)
    version = fields.pop("format_version", None)
    if version not in range(1, newest + 1):
        raise InputError(
            f"{path} has format version {version}, and this clozejax reads up to {newest}. "
            "If a newer one wrote it, upgrade."
        )
    return fields


def upgrade_config(values: JsonObject, path: Path) -> JsonObject:
    """Returns a config's keys without `format_version`, which only a run's `config.json` has."""
    fields = dict(values)
    version = fields.pop("format_version", CONFIG_VERSION)
    if version not in range(1, CONFIG_VERSION + 1):
        raise InputError(f"{path} was written by a newer clozejax. Upgrade to read it.")
    if version in (1, 2, 3):
        # These shuffled a whole corpus at once.
        fields.setdefault("data.shuffle_shards", 0)
        # Only masking read this key.
        if fields.get("objective.name") in ("cloze", "triplet", "streams"):
            fields["objective.whole_words"] = False
    return fields


def upgrade_model(values: JsonObject, path: Path) -> JsonObject:
    """Returns today's fields for a `model.json` of any version, or for a run's `description`."""
    fields = without_version(values, MODEL_VERSION, path)
    fields["layout"] = _template_for_name(fields["layout"])
    if fields.get("task"):
        fields["task"] = upgrade_task(fields["task"])
    return fields


def _template_for_name(layout: str) -> str:
    """Replaces the family's name that versions 1 and 2 stored by that family's template."""
    for template, names in _NAMES_OF_TEMPLATES.items():
        if layout in names.split():
            return template
    return layout


def upgrade_task(task: JsonObject) -> JsonObject:
    """Returns today's fields for the task in a `model.json` or in a Hugging Face export.

    Up to model version 3, a tagger's word splitter listed the words that it keeps `whole`. Those
    came from the training data, so it now holds their hashes.
    """
    from clozejax.text.word_splitter import hash_word  # It imports the `tokenizers` library.

    splitter = {**task.get("parting", {})}
    if "whole" in splitter:
        splitter["hashes"] = sorted(map(hash_word, splitter.pop("whole")))
    return task | {"parting": splitter}


def upgrade_run(values: JsonObject, path: Path) -> JsonObject:
    """Returns today's fields for a `run.json` of any version.

    Its `description` has a version of its own, and goes through `upgrade_model`.
    """
    fields = without_version(values, RUN_VERSION, path)
    for added in _ADDED_TO_RUNS.values():
        fields = added | fields
    return fields


def upgrade_array_name(name: str) -> str:
    """Returns an optimiser array's name without the partition that some checkpoints put it in."""
    return re.sub(r"inner_states\.(head|rest)\.inner_state\.", "", name)
