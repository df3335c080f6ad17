import shutil
from contextlib import closing

import apsw
import pytest

from midwatch.core import files
from midwatch.store import journal
from tests.store.conftest import Site
from tests.support.checks import Watched


class Home(Site):
    """A store that a test writes with the gateway's own code, and then leaves to be read."""

    def __init__(self, folder, clock):
        super().__init__(folder / "gateway-state", None, clock)
        self.watched = Watched(folder, clock, 'kind = "midwatch"\nhome = "gateway-state"')
        self.mirrors = folder / "witness-state" / "it"

    async def __aenter__(self):
        await self.open()
        return self

    async def __aexit__(self, *_):
        await self.store.stop()
        await self.close()
        assert self.folder not in {file.parent for file in files.in_use}

    async def look(self, *, once=False):
        """What is found apart from its not running."""
        self.result = await (self.watched.once() if once else self.watched())
        return [each for each in self.result.findings if each.code != "process-dead"]

    async def codes(self, **options):
        return sorted(finding.code for finding in await self.look(**options))

    def rechain(self):
        """As someone would who knows the format."""
        with closing(apsw.Connection(str(self.folder / "midwatch.db"))) as db, db:
            previous = ""
            sql = "SELECT node, seq, at, event, message, detail FROM journal ORDER BY seq"
            for row in db.execute(sql).fetchall():
                previous = journal.link(previous, *row)
                db.execute("UPDATE journal SET hash = ? WHERE seq = ?", (previous, row[1]))
            db.execute("UPDATE chains SET head_hash = ?", (previous,))

    def back_up(self):
        copy = shutil.copytree(self.folder, self.folder.with_name("backup"))
        return lambda: shutil.copy(copy / "midwatch.db", self.folder)


@pytest.fixture
async def home(tmp_path, clock):
    home = Home(tmp_path, clock)
    yield home
    await home.close()
