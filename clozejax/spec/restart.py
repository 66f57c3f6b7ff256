"""What a restart keeps of a run's stored config, so that a changed preset stops no run."""

from collections.abc import Mapping
from typing import Any

from clozejax.spec.reading import ConfigValues

# These describe the machine, and a restart may be on another.
_OF_THE_MACHINE = ("mesh.data", "mesh.fsdp", "mesh.tensor", "data.cache")
# Up to version 3, a config did not name its preset. These keys tell those presets apart.
_OF_THE_PRESET = (
    "model.encoder",
    "model.width",
    "model.layers",
    "model.positions",
    "tokenizer.kind",
    "objective.name",
    "objective.teacher",
    "task.name",
)
_SOURCES = ("init_from", "data.train", "data.valid")


def with_stored_values(config: ConfigValues, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Gives the config's values, with the stored value of each key that the user did not set.

    To name another preset is to set all its keys, so that nothing is kept.
    """
    values = config.values
    if not stored or stored["preset"] not in ("", values["preset"]):
        return values
    not_kept = {"preset", *config.set_by_user, *_OF_THE_MACHINE}
    if not stored["preset"]:
        not_kept.update(_OF_THE_PRESET)
    # What was in memory left only a title, such as `<a DataFrame in memory>`.
    not_kept.update(name for name in _SOURCES if stored[name].startswith("<"))
    kept = {name: value for name, value in stored.items() if name not in not_kept}
    return values | kept
