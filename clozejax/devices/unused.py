"""Detects an accelerator that JAX does not use, by reading this machine's device files."""

import os
import re
from pathlib import Path

import jax

_ROOT = Path("/")
_GOOGLE = "0x1ae0"
# The PCI ids of the TPUs, from v2 on. Google's virtual disks and network cards have others.
_TPUS = {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076", "0x007c", "0x0083"}
# CUDA 13 needs this driver, and has dropped these GPUs.
_CUDA13_DRIVER = 580
_OLD_GPUS = re.compile(r"\b(G?V100S?|G?P100|P40?|M[46]0|K80|TITAN [VX]p?|GTX (9|10)\d\d)\b")


def _read(pattern: str) -> str:
    return " ".join(path.read_text() for path in _ROOT.glob(pattern) if os.access(path, os.R_OK))


def _has_tpu() -> bool:
    return any(
        path.read_text().strip() == _GOOGLE
        and path.with_name("device").read_text().strip() in _TPUS
        for path in _ROOT.glob("sys/bus/pci/devices/*/vendor")
    )


def _cuda_extra() -> str:
    driver = re.search(r"\b(\d{3})\.\d+", _read("proc/driver/nvidia/version"))
    old = _OLD_GPUS.search(_read("proc/driver/nvidia/gpus/*/information"))
    return "cuda12" if old or (driver and int(driver[1]) < _CUDA13_DRIVER) else "cuda13"


def unused_accelerator() -> str:
    """Returns a notice with the command that would enable an unused accelerator, if there is one.

    It is empty if the user chose the CPU.
    """
    if jax.default_backend() != "cpu" or jax.config.jax_platforms == "cpu":  # type: ignore[attr-defined]
        return ""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")
    if not hidden and (any(_ROOT.glob("dev/nvidia[0-9]*")) or _has_wsl_gpu()):
        device, extra = "an NVIDIA GPU", _cuda_extra()
    elif _has_tpu():
        device, extra = "a TPU", "tpu"
    else:
        return ""
    # Newer cuDNNs have dropped the V100.
    cudnn = ' "nvidia-cudnn-cu12<9.11"' if extra == "cuda12" else ""
    return (
        f"This machine has {device}, but JAX sees only the CPU. To use it: "
        f'pip install "jax[{extra}]=={jax.__version__}"{cudnn}'
    )


def _has_wsl_gpu() -> bool:
    return any(_ROOT.glob("usr/lib/wsl/lib/libcuda.so*"))
