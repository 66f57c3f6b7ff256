"""XLNet. `base` and `large` are as Yang et al. (2019) trained them; `tiny` is tuned for a CPU."""

from ml_collections import ConfigDict

from clozejax.config import default_config, pick_variant


def published(width: int, layers: int) -> ConfigDict:
    config = default_config()
    # The paper's tokens are SentencePiece's. For those, set tokenizer.path.
    config.tokenizer.vocab_size = 32_000
    config.data.max_length = 512
    config.model.update(
        encoder="xlnet",
        width=width,
        layers=layers,
        heads=width // 64,
        activation="gelu_tanh",
        pre_norm=False,
        norm_epsilon=1e-12,
        positions="relative",
        init="normal",
        dropout=0.1,
        attention_dropout=0.1,
        activation_dropout=0.1,
    )
    config.objective.update(name="permutation", memory=384, reuse=256, reverse=True)
    # The batch size and the learning rate are the revised paper's.
    config.train.update(steps=500_000, batch_size=8192, accumulate=16, remat=layers > 12)
    config.train.update(eval_every=5000, eval_batches=1, checkpoint_every=1000, log_every=100)
    config.train.update(unroll=layers <= 12, keep_every=100_000)
    config.optimizer.update(
        name="adamw",
        learning_rate=4e-4,
        warmup=40_000,
        schedule="linear",
        epsilon=1e-6,
        bias_correction=False,
        weight_decay=0.01,
    )
    return config


def tiny() -> ConfigDict:
    """About 10 minutes on two cores, at about the size of `cloze:tiny`."""
    config = default_config()
    config.tokenizer.vocab_size = 4096
    config.data.max_length = 64
    config.model.update(
        encoder="xlnet",
        width=128,
        layers=3,
        heads=2,
        ffn_width=512,
        activation="gelu",
        pre_norm=False,
        positions="relative",
        init="xavier",
    )
    config.objective.update(name="permutation", partial=3, max_span=1)
    config.train.update(steps=2000, batch_size=32, unroll=True, loss_chunks=1)
    config.optimizer.update(
        name="muon",
        learning_rate=5e-3,
        adapt_rate=2e-4,
        schedule="hold",
        warmup=0.05,
        beta2=0.98,
        weight_decay=0.01,
    )
    return config


def get_config(variant: str = "tiny") -> ConfigDict:
    variants = {"tiny": tiny(), "base": published(768, 12), "large": published(1024, 24)}
    return pick_variant(variants, variant)
