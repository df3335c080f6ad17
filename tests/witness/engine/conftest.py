from typing import ClassVar

import pytest

from midwatch.witness.checks import kinds
from midwatch.witness.checks.base import Check, Footprint
from midwatch.witness.results import Finding, Result
from tests.support.witness import FakePager, WitnessRig


class Scripted(Check, frozen=True, kw_only=True):
    """Sees whatever a test has put in `sees` under its name: findings, or a function."""

    sees: ClassVar[dict] = {}
    host: str | None = None

    def footprint(self):
        return Footprint(target=self.name, host=self.host)

    async def run(self, look):
        seen = self.sees.get(self.name, [])
        return await seen(look) if callable(seen) else Result(findings=list(seen))


def check(name="job", more=""):
    every = "" if "every" in more else 'every = "10s"'
    return f'[[checks]]\nname = "{name}"\nkind = "scripted"\n{every}\n{more}\n'


def finding(code="broken", subject="it", **more):
    return Finding(code=code, subject=subject, detail="it is broken", **{"confirm_s": 0} | more)


@pytest.fixture
def sees(monkeypatch):
    monkeypatch.setitem(kinds._CLASSES, "scripted", f"{__name__}:Scripted")
    Scripted.sees.clear()
    return Scripted.sees


@pytest.fixture
async def pager(clock):
    async with FakePager(clock) as fake:
        yield fake


@pytest.fixture
async def witness(tmp_path, clock, sees, pager):
    rig = WitnessRig(tmp_path, clock)
    yield rig
    await rig.close()


@pytest.fixture
def coarse(monkeypatch):
    """For stories that last days: the witness's own housekeeping ticks in minutes."""
    for name in ("gaps.TICK_S", "witness.TICK_S"):
        monkeypatch.setattr(f"midwatch.witness.{name}", 60)
    monkeypatch.setattr("midwatch.witness.keeper._ROUTINE_S", 86_400)
    monkeypatch.setattr("midwatch.outbox.outbox._LOOK_AGAIN_S", 3_600)
    monkeypatch.setattr("midwatch.server.witness.service._LOOK_AT_CONFIG_S", 86_400)
