import functools
import json
import sys
import types

import jax
import pytest

from clozejax.devices import backends, unused
from clozejax.errors import InputError
from clozejax.families import FAMILIES
from clozejax.main import main
from clozejax.tools import doctor

V100 = {"dev/nvidia0": "", "proc/driver/nvidia/gpus/0/information": "Model: Tesla V100-SXM2-16GB"}
DRIVER = "proc/driver/nvidia/version"


def pci(vendor, device):
    return {"sys/bus/pci/devices/0/vendor": f"{vendor}\n", "sys/bus/pci/devices/0/device": device}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Makes the files by which a machine shows its devices."""
    if jax.default_backend() != "cpu":
        pytest.skip("JAX has an accelerator")
    monkeypatch.setattr(unused, "_ROOT", tmp_path)
    monkeypatch.setattr(type(jax.config), "jax_platforms", None)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def make(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return make


@pytest.mark.parametrize(
    ("files", "extra"),
    [
        ({"dev/nvidia3": "", DRIVER: "NVRM version: x86_64 Kernel Module  580.65.06"}, "cuda13"),
        ({"dev/nvidia0": "", DRIVER: "NVRM version: x86_64 Kernel Module  550.54.15"}, "cuda12"),
        (V100, "cuda12"),
        (pci("0x1ae0", "0x0063\n"), "tpu"),
        (pci("0x1ae0", "0x0042\n") | {"dev/nvidiactl": ""}, None),
    ],
)
def test_an_unused_accelerator_is_noticed_with_its_install_command(machine, files, extra):
    machine(files)
    notice = unused.unused_accelerator()
    assert f'pip install "jax[{extra}]=={jax.__version__}"' in notice if extra else not notice


def test_a_user_who_chose_the_cpu_gets_no_notice(machine, monkeypatch):
    machine(V100)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not unused.unused_accelerator()
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr(type(jax.config), "jax_platforms", "cpu")
    assert not unused.unused_accelerator()


@pytest.mark.ci
def test_this_machine_is_ready(cli, tmp_path):
    (found,) = cli("doctor", "--json", "--workdir", tmp_path)
    assert found["ok"]
    assert (found["platform"], found["devices"]) == (jax.default_backend(), jax.device_count())
    assert found["versions"]["jax"] == jax.__version__
    names = {check["name"] for check in found["checks"]}
    assert names > {"collective", "checkpoint", *(f"{family} step" for family in FAMILIES)}
    assert not list(tmp_path.iterdir())


def test_of_two_copies_of_a_library_the_one_that_is_imported_is_named(tmp_path, monkeypatch):
    (tmp_path / "jax-0.1.dist-info").mkdir()
    (tmp_path / "jax-0.1.dist-info/METADATA").write_text("Name: jax\nVersion: 0.1\n")
    monkeypatch.setattr("sys.path", [*sys.path, str(tmp_path)])
    assert doctor._versions()["jax"] == jax.__version__


def test_each_fault_is_named_and_the_other_checks_go_on(machine, monkeypatch, capsys):
    def one_step(family, execution, mesh, pool, **reference):
        if family == "xlnet":
            raise RuntimeError("no\ncompiler")
        return lambda: (4.0, jax.numpy.array([1.0, 1.0 if reference or family != "bert" else 1.5]))

    machine(V100)
    monkeypatch.setattr(doctor, "_one_step", one_step)
    assert main(["doctor", "--json"]) == 1
    output = capsys.readouterr()
    found = json.loads(output.out)
    failed = {check["name"]: check["detail"] for check in found["checks"] if not check["ok"]}
    assert (found["ok"], found["attention"]) == (False, "plain")
    assert list(failed) == ["devices", "bert step", "xlnet step"]
    assert "jax[cuda12]" in failed["devices"]
    assert failed["xlnet step"] == "RuntimeError: no compiler"
    assert "not ready: devices, bert step, xlnet step" in output.err


@pytest.mark.parametrize(
    ("chosen", "used"), [("cuda", "cuda,cpu"), ("cpu,tpu", "cpu,tpu"), (None, None)]
)
def test_the_cpu_is_there_to_compare_with_whichever_platform_is_chosen(
    chosen, used, monkeypatch, refusal
):
    def examine(workdir):
        raise InputError(f"with {config.jax_platforms}.")

    config = types.SimpleNamespace(jax_platforms=chosen)
    config.update = functools.partial(setattr, config)
    monkeypatch.setattr(backends, "jax", types.SimpleNamespace(config=config))
    monkeypatch.setattr(doctor, "examine", examine)
    assert f"with {used}." in refusal("doctor")


def test_a_passing_fault_asks_for_a_restart(monkeypatch, refusal):
    def one_step(*arguments, **options):
        raise ConnectionResetError("The bucket hung up.")

    monkeypatch.setattr(doctor, "_one_step", one_step)
    assert "hung up" in refusal("doctor", code=75)
