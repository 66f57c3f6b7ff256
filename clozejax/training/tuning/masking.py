"""The bandit as a run's controller: its arms are masking shares, and a falling loss its reward."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from clozejax.training.tuning.bandit import Bandit, grid_arms

KNOBS = {"mask_share": ("mask_share",), "all": ("mask_share", "keep_share", "random_share")}


class Decision(NamedTuple):
    state: dict[str, Any]
    """JSON, for the checkpoint: the last `loss`, the arms `played`, and their `rewards`."""
    hparams: dict[str, float]
    logged: dict[str, float]
    """About the interaction that has just ended."""


@dataclasses.dataclass(frozen=True)
class MaskingTuner:
    bandit: Bandit
    names: tuple[str, ...]
    every: int
    """Updates in an interaction."""

    @classmethod
    def of(cls, settings: Any, seed: int) -> "MaskingTuner":
        """`settings` has the `tuner` keys as attributes."""
        names, at_random = KNOBS[settings.knobs], settings.name == "random"
        bandit = Bandit(grid_arms(len(names)), seed, settings.trend, at_random)
        return cls(bandit, names, settings.every)

    def hparams(self, arm: int) -> dict[str, float]:
        return dict(zip(self.names, self.bandit.arms[arm].tolist(), strict=True))

    def decide(self, state: Mapping[str, Any] | None, loss: float) -> Decision:
        """Takes the validation loss before the first interaction, and then after each."""
        played, rewards, logged = [], [], {}
        if state:
            played, before = state["played"], state["loss"]
            rewards = [*state["rewards"], (before - loss) / before if before else 0.0]
            logged = {"interaction": len(played), "arm": played[-1]}
            logged |= {"loss_before": before, "reward": rewards[-1]}
        arm = self.bandit.choose(played, rewards)
        state = {"loss": loss, "played": [*played, arm], "rewards": rewards}
        return Decision(state, self.hparams(arm), logged)
