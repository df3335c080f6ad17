"""A few of the relay's trials on a real Hermes. `python -m benchmarks.relay` runs them all."""

import os
from pathlib import Path

import pytest

from benchmarks import relay

ROOT = Path(__file__).parents[2]
HERMES = ROOT / ".peers/hermes/bin/hermes"


@pytest.mark.peers
@pytest.mark.timeout(400)
async def test_hermes_is_left_alone_when_healthy_and_mended_when_not(monkeypatch):
    if not HERMES.exists():
        pytest.skip("Hermes Agent is not installed; `make test-peers` installs it")
    monkeypatch.setenv("PATH", str(HERMES.parent), prepend=os.pathsep)
    monkeypatch.chdir(ROOT)
    runs = [("hermes", name, True) for name in ("healthy", "ack-then-more", "stream-502")]
    results = await relay.attempt_all(runs, seed=0)
    assert [relay.is_met(scored) for scored in results] == [True] * 3, results
