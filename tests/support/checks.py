"""One check, made from its table and run as the witness runs it."""

import tomllib

from midwatch.core.config import Table
from midwatch.witness.checks.base import Look
from midwatch.witness.checks.kinds import KINDS
from midwatch.witness.looking import look_at


class Watched:
    """`await watched()` is the witness's next run; `await watched.once()` is `midwatch check`."""

    def __init__(self, folder, clock, toml, others=()):
        values = {"name": "it"} | tomllib.loads(toml)
        self.check = Table(values, folder / "witness.toml", "checks[it].").parse_kind(KINDS)
        self.checks = {check.name: check for check in (self.check, *(o.check for o in others))}
        self.check.relate(self.checks)
        self.folder, self.clock, self.memory = folder, clock, None

    async def __call__(self, **options):
        own = self.folder / "witness-state" / self.check.name
        self.seen = await self._look(folder=own, stored=self.memory, **options)
        self.memory = self.seen.memory
        return self.seen.result

    async def once(self):
        return (await self._look(once=True)).result

    async def _look(self, **options):
        look = Look(clock=self.clock, base=self.folder, checks=self.checks, **options)
        seen = await look_at(self.check, look)
        assert not any("the check itself failed" in doubt.detail for doubt in seen.result.doubts)
        return seen


def codes(result):
    return sorted(finding.code for finding in result.findings)
