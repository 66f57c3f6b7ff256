import multiprocessing
import random
import time

import pytest

from clozejax.main import main
from clozejax.store.runs import read_metrics
from tests.runs.test_runs import assert_same_run
from tests.samples import train_arguments

KILLS, STEPS = 20, 120


@pytest.mark.ci
def test_twenty_kills_end_with_the_weights_of_an_undisturbed_run(trained, corpus, cli, tmp_path):
    expected, moments = trained("cloze"), random.Random(0)
    arguments = train_arguments("cloze", corpus, tmp_path, train__checkpoint_every=3)
    # Forking from a process that has done the imports saves most of each start.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["clozejax.main", "clozejax.runs.run", "tensorboardX"])
    saves_cut = 0
    for number, step in enumerate(sorted(moments.sample(range(1, STEPS - 20), KILLS))):
        process = context.Process(target=main, args=(arguments,))
        began = time.time()
        process.start()

        def saving(began=began):
            unfinished = (
                path for path in tmp_path.glob("checkpoints/*") if not path.name.isdigit()
            )
            try:
                return any(path.stat().st_mtime > began for path in unfinished)
            except FileNotFoundError:
                return False

        # A quarter are killed as they start, half during a save, and the rest between steps.
        while number % 4 and (len(read_metrics(tmp_path)) < step or (number % 2 and not saving())):
            assert process.is_alive()
            time.sleep(0.002)
        time.sleep(moments.uniform(0, 0.02 if number % 4 else 2))
        process.kill()
        process.join()
        assert process.exitcode == -9
        saves_cut += saving()
    assert saves_cut >= 5
    cli(*arguments)
    assert "Resuming" in cli.stderr
    assert_same_run(tmp_path, expected)
