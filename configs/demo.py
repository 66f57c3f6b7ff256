"""A small two-tower model on the English that ships with Python. It needs no data or network."""

from ml_collections import ConfigDict

from clozejax.config import load_config


def get_config() -> ConfigDict:
    config = load_config("cloze:tiny", {"data.train": "python-docs:train"})
    config.data.valid = "python-docs:valid"
    config.tokenizer.vocab_size = 2048
    config.model.update(width=96, layers=1, ffn_width=288)
    config.train.update(steps=900, batch_size=16, loss_chunks=2, log_every=20, eval_batches=0)
    config.train.update(eval_every=300, checkpoint_every=300)
    return config
