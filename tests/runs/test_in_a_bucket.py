"""Data, cache and workdir at gs:// paths, against a stand-in on loopback."""

import gzip
import json
import os
import subprocess
import sys

import pytest

import clozejax
from tests import bucket as stand_in
from tests.samples import ROOT, logged, train_arguments

pytestmark = pytest.mark.ci

# One process takes several commands, since starting it is most of the cost.
PROGRAM = """
import json, sys
from clozejax.main import main
from clozejax.runs import locks
locks._EXPIRY_SECONDS, locks._RENEWAL_SECONDS = 1, 0.2
for code, arguments in json.loads(sys.argv[1]):
    assert main(arguments) == code, arguments
"""


def test_a_run_lives_in_a_bucket_and_goes_on_from_another_machine(trained, corpus, tmp_path):
    train = train_arguments("cloze", "gs://bucket/te?t", "gs://bucket/run")

    def on_machine(name, *commands):
        environment = os.environ | bucket.environment | {"CLOZEJAX_CACHE": str(tmp_path / name)}
        command = [sys.executable, "-c", PROGRAM, json.dumps(commands)]
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    with stand_in.serve() as bucket:
        objects = bucket.objects
        objects["text/deep/stories.txt.gz"] = gzip.compress(corpus.read_bytes())
        objects["lines.txt"] = b"The cat purrs.\n"
        on_machine("first", (0, train))
        whole = objects["run/metrics.jsonl"]

        # As if it had been killed while it saved step 100.
        for name in [
            name for name in objects if name.startswith(("run/model", "run/checkpoints/120"))
        ]:
            del objects[name]
        del objects["run/checkpoints/100/commit_success.txt"]
        objects["run/run.json"] = objects["run/run.json"].replace(
            b'"finished": true', b'"finished": false'
        )
        objects["run/.lock"] = b"0123456789abcdef0123456789abcdef 7"
        bucket.downloads.clear()
        second = on_machine(
            "second",
            (0, ["score", "gs://bucket/run@80", "gs://bucket/lines.txt"]),
            (0, train),
            (0, ["export", "gs://bucket/run", "gs://bucket/export"]),
            (2, ["export", "gs://bucket/run", "gs://bucket/text"]),
            (0, ["score", "gs://bucket/export", "gs://bucket/lines.txt"]),
            (2, ["score", "gs://bucket/export", "gs://bucket/missing.txt"]),
        )
    assert "Resuming from the checkpoint at step 80" in second.stderr
    assert "Tokenising" not in second.stderr
    assert list(tmp_path.glob("second/fetched-*/*00000.tokens"))
    assert "text/deep/stories.txt.gz" not in bucket.downloads
    assert "run/report.html" in objects
    assert "run/.lock" not in objects
    assert any(name.startswith("run/tensorboard/events") for name in objects)
    for metrics in (whole, objects["run/metrics.jsonl"]):
        (tmp_path / "metrics.jsonl").write_bytes(metrics)
        assert logged(tmp_path) == logged(trained("cloze"))
    expected = [
        clozejax.load(f"{trained('cloze')}{at}").score("The cat purrs.") for at in ("@80", "")
    ]
    assert [json.loads(x)["pll"] for x in second.stdout.splitlines()] == [
        x.pll for (x,) in expected
    ]
