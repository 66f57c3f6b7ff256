"""Fine-tuning any `init_from` model. What is left unset is chosen from the model and the data."""

from typing import Any

from clozejax.config import default_config, pick_variant
from clozejax.tasks import TASKS


def get_config(task: str = "classify") -> Any:
    config = default_config()
    config.train.update(batch_size=32, patience=8, log_every=50)
    config.train.checkpoint_every = 1000
    if task in ("classify", "regress", "embed"):
        # It would rule out a fused attention kernel, and these tasks lose nothing without it.
        config.model.attention_dropout = 0.0
    config.task.name = task
    config.data.hold_out = 0.1
    config.optimizer.update(
        name="adamw", head_rate=1e-3, warmup=0.1, schedule="linear", weight_decay=0.01
    )
    config.optimizer.sparse = True
    config.update_from_flattened_dict(pick_variant(TASKS, task).defaults.preset)
    return config
