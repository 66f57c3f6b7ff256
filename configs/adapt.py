"""Continued pretraining of any `init_from` model, with its own objective, on new text."""

from ml_collections import ConfigDict

from clozejax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.train.update(epochs=1, batch_size=32, eval_every=200, checkpoint_every=200)
    # It would rule out a fused attention kernel. The model's other dropout stays.
    config.model.attention_dropout = 0.0
    config.optimizer.update(name="adamw", warmup=0.06, schedule="linear", weight_decay=0.01)
    return config
