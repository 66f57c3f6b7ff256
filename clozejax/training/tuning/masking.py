"""Tunes the masking shares with a bandit, whose reward is the fall in the validation loss."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from clozejax.training.tuning.bandit import Bandit, grid_arms

TUNED_HPARAMS = {"mask_share": ("mask_share",), "all": ("mask_share", "keep_share", "random_share")}


class TunerSettings(Protocol):
    """The config's `tuner` section. `spec/keys.py` explains each field."""

    @property
    def name(self) -> str: ...
    @property
    def every(self) -> int: ...
    @property
    def knobs(self) -> str: ...
    @property
    def trend(self) -> bool: ...


class Decision(NamedTuple):
    state: dict[str, Any]
    """JSON, for the checkpoint: the last `loss`, the arms `played`, and their `rewards`."""
    hparams: dict[str, float]
    logged: dict[str, float]
    """The metrics of the interaction that has just ended."""


@dataclasses.dataclass(frozen=True)
class MaskingTuner:
    bandit: Bandit
    names: tuple[str, ...]
    every: int
    """The number of steps in an interaction, which is the time between two decisions."""

    @classmethod
    def of(cls, settings: TunerSettings, seed: int) -> "MaskingTuner":
        names, at_random = TUNED_HPARAMS[settings.knobs], settings.name == "random"
        bandit = Bandit(grid_arms(len(names)), seed, settings.trend, at_random)
        return cls(bandit, names, settings.every)

    def hparams(self, arm: int) -> dict[str, float]:
        return dict(zip(self.names, self.bandit.arms[arm].tolist(), strict=True))

    def decide(self, state: Mapping[str, Any] | None, loss: float) -> Decision:
        """Chooses the next arm from the latest validation loss. `state` is None at the start."""
        played, rewards, logged = [], [], {}
        if state:
            played, before = state["played"], state["loss"]
            rewards = [*state["rewards"], (before - loss) / before if before else 0.0]
            logged = {"interaction": len(played), "arm": played[-1]}
            logged |= {"loss_before": before, "reward": rewards[-1]}
        arm = self.bandit.choose(played, rewards)
        state = {"loss": loss, "played": [*played, arm], "rewards": rewards}
        return Decision(state, self.hparams(arm), logged)
