import pytest

from tests.support.attaching import machine_in


@pytest.fixture
def machine(tmp_path, monkeypatch, real_telegram):
    return machine_in(tmp_path, monkeypatch, real_telegram)
