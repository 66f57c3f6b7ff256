"""Fine-tuning any `init_from` model. What is left unset is chosen from the model and the data."""

from typing import Any

from clozejax.config import default_config, pick_variant

# Rows per update.
BATCH = {"classify": 32, "regress": 32, "tag": 32, "choice": 16, "parse": 32, "qa": 16, "rank": 16}


def get_config(task: str = "classify") -> Any:
    config = default_config()
    config.train.update(batch_size=pick_variant(BATCH, task), patience=8, log_every=50)
    config.train.checkpoint_every = 1000
    config.task.name = task
    config.data.hold_out = 0.1
    if task == "rank":
        config.data.depth = 30
    config.optimizer.update(
        name="adamw", head_rate=1e-3, warmup=0.1, schedule="linear", weight_decay=0.01
    )
    config.optimizer.sparse = True
    return config
