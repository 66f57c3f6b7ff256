import pytest

from clozejax.errors import InputError
from clozejax.runs import locks


def test_a_lease_keeps_a_second_run_out_while_it_is_renewed(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "_RENEWAL_SECONDS", 0.1)
    with locks._lease(tmp_path / ".lock"):  # noqa: SIM117
        with pytest.raises(InputError, match="Another run"), locks._lease(tmp_path / ".lock"):
            pass
    assert not (tmp_path / ".lock").exists()
