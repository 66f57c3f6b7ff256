"""Which errors a restart may cure, and what each is met with. The texts follow the libraries'."""

import errno

import aiohttp
import gcsfs.retry
import google.auth.exceptions as auth
import pytest
import requests
from jax.errors import JaxRuntimeError

from clozejax.errors import explain

NCCL = "INTERNAL: NCCL operation ncclGroupEnd() failed: "


def wrapped(cause):
    error = Exception("Could not restore.")
    error.__cause__ = cause
    return error


def answered(status):
    response = requests.Response()
    response.status_code = status
    return requests.HTTPError(response=response)


@pytest.mark.parametrize(
    ("error", "code", "words"),
    [
        (requests.exceptions.ProxyError(), 75, "Lost a connection"),
        (requests.exceptions.ReadTimeout(), 75, "Lost a connection"),
        (answered(503), 75, "Lost a connection"),
        (answered(403), 1, "failed"),
        (aiohttp.ServerDisconnectedError(), 75, "Lost a connection"),
        (auth.TransportError("no route"), 75, "Lost a connection"),
        (auth.RefreshError("try again", retryable=True), 75, "Lost a connection"),
        (auth.RefreshError("invalid_grant"), 1, "invalid_grant"),
        (gcsfs.retry.HttpError({"code": 429}), 75, "Lost a connection"),
        (gcsfs.retry.HttpError({"code": 401}), 1, "401"),
        (wrapped(ValueError("UNAVAILABLE: Error reading gs://b/x")), 75, "Lost a connection"),
        (OSError(errno.ESTALE, "Stale file handle", "x"), 75, "Lost a connection"),
        (NotADirectoryError(errno.ENOTDIR, "Not a directory", "nccl"), 1, "Not a directory"),
        (FileExistsError(errno.EEXIST, "File exists", "ABORTED: gloo timed out"), 1, "exists"),
        (OSError("cannot open /runs/UNAVAILABLE: no"), 1, "cannot open"),
        (JaxRuntimeError(NCCL + "remote process exited or there was a network error"), 75, "host"),
        (ValueError("UNKNOWN: Gloo all-reduce failed: Connection closed by peer"), 75, "host"),
        (JaxRuntimeError("INTERNAL: CUDA_ERROR_ECC_UNCORRECTABLE"), 75, "A device broke"),
        (JaxRuntimeError("RESOURCE_EXHAUSTED: Shared memory size limit exceeded"), 1, "fused_att"),
        (JaxRuntimeError("RESOURCE_EXHAUSTED: Ran out of memory in space vmem."), 1, "fused_att"),
        (JaxRuntimeError("INTERNAL: [cudnn_frontend] Error: No execution plans"), 1, "fused_att"),
        (JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory\n1. __cudnn$fmha"), 1, "train.remat"),
    ],
    ids=lambda x: repr(x)[:50] if isinstance(x, Exception) else "",
)
def test_an_error_gets_its_code_and_its_advice(error, code, words):
    found, message = explain(error)
    assert found == code
    assert words in message
    assert "\n" not in message


@pytest.mark.parametrize(
    "error",
    [
        JaxRuntimeError(NCCL + "invalid usage"),
        JaxRuntimeError("FAILED_PRECONDITION: Unable to load NCCL library."),
        ValueError("NOT_FOUND: no file /data/nccl/remote-peer"),
        KeyError("nccl"),
    ],
    ids=repr,
)
def test_what_every_restart_would_meet_is_no_lost_host(error):
    assert explain(error) is None
