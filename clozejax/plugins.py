"""Registers families, objectives and tasks from other packages, and loads the installed ones.

Plug-ins are imported only when a name is asked for that clozejax does not have. So one that is
slow or broken costs nothing to a command that does not use it.
"""

import functools
from collections.abc import Callable, Container, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clozejax.errors import InputError, require

if TYPE_CHECKING:
    from clozejax.families.family import Family
    from clozejax.objectives.objective import Objective
    from clozejax.spec.keys import Key
    from clozejax.tasks.task import AnyTask

ENTRY_POINT_GROUP = "clozejax.plugins"
PLUGIN_KEYS: "dict[str, Key]" = {}
"""The config keys that plug-ins bring. `NAME.KEY` belongs to what was registered as `NAME`."""

# A name is also a section of the config, and the value of a key.
_RESERVED = {
    *("seed", "init_from", "resume_from", "preset", "format_version", "auto", "none"),
    *("data", "tokenizer", "model", "objective", "task", "train", "optimizer", "mesh", "tuner"),
}


def registries() -> dict[str, dict[str, Any]]:
    """Returns what is registered, by kind. It imports JAX, which a mistyped key need not await."""
    from clozejax.families import FAMILIES
    from clozejax.objectives import OBJECTIVES
    from clozejax.tasks import TASKS

    return {"family": FAMILIES, "objective": OBJECTIVES, "task": TASKS}


def _module_of(entry: Any) -> str:
    return (entry if isinstance(entry, type) else entry.encoder).__module__


def _check_subclass(function: str, entry: object, base: type) -> None:
    if not (isinstance(entry, type) and issubclass(entry, base)):
        raise InputError(f"{function} takes a subclass of {base.__name__}, not {entry!r:.60}.")
    if missing := sorted(getattr(entry, "__abstractmethods__", ())):
        raise InputError(f"{entry.__name__} must define {', '.join(missing)}.")


def _checked_key(section: str, leaf: str, key: "Key") -> "Key":
    """Returns the key with its default's type, and refuses one whose default it would not take."""
    name = f"{section}.{leaf}"
    require(hasattr(key, "meaning"), f"The key {name} must be a Key(default, meaning).")
    kind = key.kind if key.default is None else type(key.default)
    require(
        leaf.isidentifier() and kind in (str, bool, int, float),
        f"The key {name} needs a plain name, and text, a number or a bool as its value.",
    )
    if kind in (int, float) and key.default is not None:
        require(
            key.least <= key.default < key.below,
            f"The default of {name} is outside its range. Set its `least` and `below`.",
        )
    if isinstance(key.choices, Sequence) and key.choices:
        require(key.default in (None, *key.choices), f"The default of {name} is not a choice.")
    return key._replace(kind=kind)


def _register(kind: str, name: str, entry: object, keys: "Mapping[str, Key] | None") -> None:
    require(name.isidentifier() and name not in _RESERVED, f"{name!r} cannot name a {kind}.")
    tables = registries()
    for other_kind, table in tables.items():
        # A notebook's cell may run twice, so a module may replace what it registered itself.
        owner = _module_of(table[name]) if name in table else None
        if owner and (
            owner.startswith("clozejax.") or (other_kind, owner) != (kind, _module_of(entry))
        ):
            raise InputError(f"{name!r} is taken by the {other_kind} in {owner}.")
    typed_keys = {f"{name}.{x}": _checked_key(name, x, key) for x, key in (keys or {}).items()}
    tables[kind][name] = entry
    PLUGIN_KEYS.update(typed_keys)


def register_family(
    name: str, family: "Family", *, keys: "Mapping[str, Key] | None" = None
) -> None:
    """Adds a value of `model.encoder`. Its `keys` set the architecture's fields of those names."""
    from clozejax.families.family import Family

    require(isinstance(family, Family), f"register_family takes a Family, not {family!r:.60}.")
    _register("family", name, family, keys)


def register_objective(
    name: str, objective: "type[Objective]", *, keys: "Mapping[str, Key] | None" = None
) -> None:
    """Adds a value of `objective.name`. It finds the values of its `keys` in `settings.options`."""
    from clozejax.objectives.objective import Objective

    _check_subclass("register_objective", objective, Objective)
    _register("objective", name, objective, keys)


def register_task(
    name: str, task: "type[AnyTask]", *, keys: "Mapping[str, Key] | None" = None
) -> None:
    """Adds the config `finetune:NAME`. It finds the values of its `keys` in `settings.options`."""
    from clozejax.tasks.task import Task

    _check_subclass("register_task", task, Task)
    _register("task", name, task, keys)


@functools.cache
def load_plugins() -> list[str]:
    """Imports each installed plug-in, once. Returns a sentence for each one that failed."""
    import importlib.metadata

    failures = []
    for entry_point in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        try:
            if callable(register := entry_point.load()):
                register()
        except Exception as error:  # A plug-in is another's program, and may raise anything.
            failures.append(
                f"The plug-in {entry_point.name} ({entry_point.value}) failed to load: "
                f"{type(error).__name__}: {error}"
            )
    return failures


def is_available(name: str, names: Callable[[], Container[str]]) -> bool:
    """Says whether `name` is among the `names()`, if need be once the plug-ins have added theirs.

    If it is not, and a plug-in failed to load, that failure is raised as the likely cause.
    """
    if name in names():
        return True
    failures = load_plugins()
    if failures and name not in names():
        raise InputError(f"{name!r} is unknown. {' '.join(failures)}")
    return name in names()


def check_installed(path: Path, *, family: object, objective: object, task: object) -> None:
    """Refuses a stored file that names a family, an objective or a task that is not registered."""
    for kind, name in {"family": family, "objective": objective, "task": task}.items():
        if isinstance(name, str) and not is_available(name, registries()[kind].keys):
            raise InputError(
                f"{path} names the {kind} {name!r}, which comes from a plug-in that is not "
                "installed. Install the package that registers it through the entry-point group "
                f"{ENTRY_POINT_GROUP}."
            )
