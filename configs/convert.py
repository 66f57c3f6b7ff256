"""Turns the masked model of `init_from` into one that predicts every token in a single pass."""

from ml_collections import ConfigDict

from clozejax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.objective.update(name="streams", teacher=0.5, whole_words=True)
    config.data.update(max_length=128, max_tokens=300_000)
    config.model.update(dropout=0.0, attention_dropout=0.0, activation_dropout=0.0)
    config.train.update(epochs=1, batch_size=4, loss_chunks=1)
    config.train.update(eval_every=500, eval_batches=16, checkpoint_every=100)
    config.optimizer.update(name="adamw", beta2=0.98, warmup=0.05, schedule="linear")
    return config
