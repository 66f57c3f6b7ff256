"""Replacing a model at a gs:// path, against a stand-in on loopback."""

import json
import os
import subprocess
import sys

import pytest

from clozejax.disk.paths import files_in
from tests import bucket as stand_in
from tests.disk.test_every_write import model_in
from tests.runs.test_in_a_bucket import PROGRAM
from tests.samples import ROOT
from tests.store.test_released import unpacked

pytestmark = pytest.mark.ci


def test_after_any_request_the_old_model_or_the_new_is_whole(tmp_path, monkeypatch):
    root, states, answer = unpacked(2, tmp_path, monkeypatch), [], stand_in._Handler._answer

    def recorded(handler, *request):
        reply = answer(handler, *request)
        now = {name: data for name, data in objects.items() if name.startswith("out/")}
        states.extend([now] * (now not in states[-1:]))
        return reply

    monkeypatch.setattr(stand_in._Handler, "_answer", recorded)
    commands = [
        (0, "export finished gs://bucket/out"),
        (0, "export gs://bucket/out gs://bucket/theirs --format=huggingface"),
        (0, "export sweep gs://bucket/theirs --format=huggingface"),
        (0, "export gs://bucket/theirs back"),
        (2, "export sweep gs://bucket/run/model"),
        (2, "report finished --out gs://bucket/out/notes.html"),
    ]
    with stand_in.serve() as bucket:
        objects, foreign = bucket.objects, {"out/notes.html": b"mine", "out/weights/d/0": b"too"}
        for place, name in (("out", "export"), ("run", "finished")):
            objects |= {
                f"{place}/{x}": (root / name / x).read_bytes() for x in files_in(root / name)
            }
        objects |= foreign
        listed = json.dumps([(code, command.split()) for code, command in commands])
        environment = os.environ | bucket.environment | {"PYTHONPATH": str(ROOT)}
        subprocess.run([sys.executable, "-c", PROGRAM, listed], env=environment, check=True)

    assert len(states) > 20
    assert not any(".clozejax" in name for name in objects)
    assert model_in(root / "back")[2] == model_in(root / "sweep")[2]
    old, new, found = model_in(root / "export"), model_in(root / "finished"), []
    for index, state in enumerate(states):
        assert foreign.items() <= state.items()
        for name, data in state.items():
            (file := root / f"state-{index}" / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)
        found.append([old, new].index(model_in(root / f"state-{index}/out")))
    assert (found, found[0], found[-1]) == (sorted(found), 0, 1)
