"""Pretrain and use bidirectional text encoders in JAX."""

import os
from typing import TYPE_CHECKING

from clozejax.errors import InputError

if TYPE_CHECKING:
    from clozejax.inference.model import Model

__all__ = ["InputError", "load"]
__version__ = "0.1.0"


def load(
    model: str | os.PathLike[str], *, precision: str = "float32", batch_size: int = 32
) -> "Model":
    """Loads any MODEL: a workdir, `WORKDIR@STEP`, a model's folder, or `hf:NAME[@REVISION]`."""
    from clozejax.inference.model import Model
    from clozejax.store.locate import open_model

    return Model(open_model(model), precision=precision, batch_size=batch_size)
