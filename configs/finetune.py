"""Fine-tuning any `init_from` model. What is left unset is chosen from the model and the data."""

from ml_collections import ConfigDict

from clozejax.config import default_config
from clozejax.errors import InputError
from clozejax.plugins import is_available
from clozejax.spec.learning_rate import NEW_WEIGHTS_LEARNING_RATE
from clozejax.tasks import TASKS


def get_config(task: str = "classify") -> ConfigDict:
    if not is_available(task, TASKS.keys):
        raise InputError(
            f"This config has no variant {task!r}, only {', '.join(TASKS)}. If that task comes "
            "from a plug-in, that is not installed."
        )
    config = default_config()
    config.train.update(batch_size=32, patience=8, log_every=50)
    config.train.checkpoint_every = 1000
    if task in ("classify", "regress", "embed"):
        # It would rule out a fused attention kernel, and these tasks hardly miss it.
        config.model.attention_dropout = 0.0
    config.task.name = task
    config.data.hold_out = 0.1
    config.optimizer.update(name="adamw", warmup=0.1, schedule="linear", weight_decay=0.01)
    config.optimizer.update(head_rate=NEW_WEIGHTS_LEARNING_RATE, sparse=True)
    config.update_from_flattened_dict(TASKS[task].defaults.preset)
    return config
