"""Decides what a restart keeps of a run's stored config, so that a changed preset stops no run."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from clozejax.disk.paths import is_remote
from clozejax.migrations import KEYS_THAT_TELL_PRESETS_APART
from clozejax.spec.keys import LENGTH_KEYS, RunSpec
from clozejax.spec.learning_rate import user_chose_learning_rate

MACHINE_KEYS = ("mesh.data", "mesh.fsdp", "mesh.tensor", "data.cache", "data.cache_gb")
"""These describe the machine, and a restart may be on another."""
_SOURCE_KEYS = ("init_from", "data.train", "data.valid")


def with_stored_values(spec: RunSpec, stored: Mapping[str, Any]) -> RunSpec:
    """Returns the spec with the stored value of each key that the user did not set.

    If the preset differs from the stored one, no stored value is reused.
    """
    if not stored or stored["preset"] not in ("", spec.preset):
        return spec
    not_kept = {"preset", *spec.set_by_user, *MACHINE_KEYS}
    if not_kept & LENGTH_KEYS:
        not_kept |= LENGTH_KEYS
    if user_chose_learning_rate(spec):
        not_kept.add("optimizer.learning_rate")
    if not stored["preset"]:
        not_kept.update(KEYS_THAT_TELL_PRESETS_APART)
    if stored["resume_from"]:
        # A branch cleared these when it began, and may use its parent's cache in a bucket.
        not_kept -= {"init_from", "tokenizer.add_words"}
        if is_remote(stored["data.cache"]) and not spec.data.cache:
            not_kept.remove("data.cache")
    # What was in memory left only a name, such as `<a DataFrame in memory>`.
    not_kept.update(name for name in _SOURCE_KEYS if stored[name].startswith("<"))
    kept = {name: value for name, value in stored.items() if name not in not_kept}
    return dataclasses.replace(spec.changed(kept), from_stored_run=frozenset(kept))
