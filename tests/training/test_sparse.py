import jax
import numpy as np
import optax

from clozejax.devices.mesh import build_mesh
from clozejax.tasks import TASKS
from clozejax.tasks.settings import TaskSettings
from clozejax.text.template import stack_rows
from clozejax.training.optimizer import OptimizerSettings, build_optimizer
from clozejax.training.step import Trainer
from tests import samples


def test_sparse_updates_equal_a_dense_adam_without_momentum_on_the_table():
    start = samples.objective(samples.architecture("bert", layers=1))
    task = TASKS["regress"](start.encoder, start.template, TaskSettings("regress", 8))
    # Few words in a batch, so that most rows wait several steps between their updates.
    rows = [task.row(([samples.random_ids(3, n)], np.float32(n % 3)), 8) for n in range(24)]
    dense = optax.partition(
        {"table": optax.scale_by_adam(0, 0.8, 1e-4), "rest": optax.scale_by_adam(0.9, 0.8, 1e-4)},
        lambda params: {name: "table" if name == "embedding" else "rest" for name in params},
    )
    sparse = build_optimizer(OptimizerSettings(beta2=0.8, epsilon=1e-4, clip_norm=0, sparse=True))

    def trained(optimizer):
        trainer = Trainer(
            task, optimizer, None, build_mesh(-1, 1, 1), 2, sparse=optimizer is sparse
        )
        state = trainer.init(samples.random_params(task))
        for at in range(0, len(rows), 2):
            batch = stack_rows(rows[at : at + 2])
            state, _ = trainer.update(state, batch, {}, np.uint32(0), np.float32(0.01))
        return state.params

    found, expected = trained(sparse), trained(dense)
    assert np.abs(found["embedding"] - samples.random_params(task)["embedding"]).max() > 0.02
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), found, expected)
