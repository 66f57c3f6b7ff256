"""Pretrain and use bidirectional text encoders in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clozejax import config, extend
    from clozejax.api import load, plan, preview, sweep, train
    from clozejax.errors import InputError
    from clozejax.families.two_tower import TwoTower, make_batch
    from clozejax.families.two_tower_words import TwoTowerConfig
    from clozejax.io.find import Files
    from clozejax.io.options import ReadOptions
    from clozejax.io.shares import Share
    from clozejax.model.filling import Blank, Filler
    from clozejax.model.model import Model
    from clozejax.model.proofreading import Finding, Proofread
    from clozejax.model.rescoring import Rescoring
    from clozejax.model.results import Score, Word
    from clozejax.plugins import register_family, register_objective, register_task

# Most of these modules import JAX, which `import clozejax` alone does not wait for.
_NAMES_BY_MODULE = {
    "api": "load plan preview sweep train",
    "errors": "InputError",
    "families.two_tower": "TwoTower make_batch",
    "families.two_tower_words": "TwoTowerConfig",
    "io.find": "Files",
    "io.options": "ReadOptions",
    "io.shares": "Share",
    "model.filling": "Blank Filler",
    "model.model": "Model",
    "model.proofreading": "Finding Proofread",
    "model.rescoring": "Rescoring",
    "model.results": "Score Word",
    "plugins": "register_family register_objective register_task",
}

__all__ = [
    "Blank",
    "Files",
    "Filler",
    "Finding",
    "InputError",
    "Model",
    "Proofread",
    "ReadOptions",
    "Rescoring",
    "Score",
    "Share",
    "TwoTower",
    "TwoTowerConfig",
    "Word",
    "config",
    "extend",
    "load",
    "make_batch",
    "plan",
    "preview",
    "register_family",
    "register_objective",
    "register_task",
    "sweep",
    "train",
]
__version__ = "0.3.0"


def __getattr__(name: str) -> Any:
    if name in ("config", "extend"):
        return importlib.import_module(f"clozejax.{name}")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names.split():
            return getattr(importlib.import_module(f"clozejax.{module}"), name)
    raise AttributeError(f"module 'clozejax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
