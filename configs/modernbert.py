"""ModernBERT. `base` and `large` have the sizes of Warner et al. (2024); `tiny` suits a CPU."""

from ml_collections import ConfigDict

from clozejax.config import default_config, pick_variant, stage_of_recipe

# For `SIZE_stable`, `SIZE_long` and `SIZE_decay`: the longer sequence length, and each stage's end.
STAGES = {
    "tiny": (256, (2100, 2400, 3000)),
    "base": (8192, (85_000, 95_000, 100_000)),
    "large": (8192, (85_000, 95_000, 100_000)),
}


def _of_size(width: int, layers: int, ffn_width: int) -> ConfigDict:
    config = default_config()
    config.model.update(
        encoder="modernbert",
        width=width,
        layers=layers,
        heads=width // 64,
        ffn_width=ffn_width,
        activation="gelu",
        bias=False,
        positions="rotary",
    )
    config.objective.update(name="masked", mask_share=0.3)
    config.optimizer.update(schedule="hold", beta2=0.98, weight_decay=0.01)
    return config


def published(width: int, layers: int, ffn_width: int, learning_rate: float) -> ConfigDict:
    """The first phase, on sequences of 1,024 tokens, with AdamW and on far less text."""
    config = _of_size(width, layers, ffn_width)
    config.tokenizer.vocab_size = 50_368
    config.data.update(max_length=1024, examples="document")
    config.model.update(init="normal", max_positions=8192)
    config.train.update(steps=100_000, batch_size=512, remat=True, keep_every=10_000)
    config.train.update(eval_every=2000, checkpoint_every=1000, log_every=100)
    config.optimizer.update(name="adamw", learning_rate=learning_rate, warmup=5000, epsilon=1e-6)
    return config


def tiny() -> ConfigDict:
    """With about the size and the running time of `bert:tiny`."""
    config = _of_size(128, 4, 320)
    config.tokenizer.vocab_size = 4096
    config.data.max_length = 64
    config.model.window = 16
    config.train.update(steps=3000, batch_size=32, unroll=True, loss_chunks=1)
    config.optimizer.update(name="muon", learning_rate=5e-3, adapt_rate=2e-4, warmup=0.05)
    return config


def get_config(variant: str = "tiny") -> ConfigDict:
    size, _, stage = variant.partition("_")
    if stage and size in STAGES:
        return stage_of_recipe(f"modernbert:{size}", stage, *STAGES[size])
    variants = {"tiny": tiny(), "base": published(768, 22, 1152, 5e-4)}
    variants["large"] = published(1024, 28, 2624, 3e-4)
    return pick_variant(variants, variant)
