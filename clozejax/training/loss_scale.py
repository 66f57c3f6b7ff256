"""The dynamic loss scale, which keeps float16's gradients from underflowing."""

import flax.struct
import jax
import jax.numpy as jnp

_FIRST_SCALE = 2.0**15
_GROWTH_INTERVAL = 1000


class LossScale(flax.struct.PyTreeNode):
    """A factor on the loss that halves after an overflow, and doubles after 1,000 good steps."""

    value: jax.Array
    good_steps: jax.Array
    dynamic: bool = flax.struct.field(pytree_node=False)

    @classmethod
    def create(cls, dtype: jnp.dtype) -> "LossScale":
        dynamic = dtype == jnp.float16
        value = jnp.asarray(_FIRST_SCALE if dynamic else 1.0, jnp.float32)
        return cls(value, jnp.zeros((), jnp.int32), bool(dynamic))

    def resumed(self) -> "LossScale":
        """Starts the scale afresh if a run that had none is resumed in float16.

        That can happen with `train.precision=auto`, when the run moves to other devices.
        """
        unused = self.dynamic and (self.value, self.good_steps) == (1, 0)
        return self.replace(value=self.value * _FIRST_SCALE) if unused else self

    def adjusted(self, finite: jax.Array) -> "LossScale":
        if not self.dynamic:
            return self
        good_steps = jnp.where(finite, self.good_steps + 1, 0)
        grow = good_steps == _GROWTH_INTERVAL
        factor = jnp.where(finite, jnp.where(grow, 2.0, 1.0), 0.5)
        value = jnp.maximum(self.value * factor, 1)
        return self.replace(value=value, good_steps=jnp.where(grow, 0, good_steps))
