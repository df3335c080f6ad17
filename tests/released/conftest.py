import json
import tarfile
from contextlib import closing
from pathlib import Path

import apsw
import pytest

from midwatch.core.clock import Clock

WRITTEN_IN = "/tmp/midwatch-released"
NAMING_FOLDERS = ("snapshot.json", "last-upgrade.json", "*.pending", "*.undo.json", "*.toml")


class Then(Clock):
    """Runs on from the moment of writing, so that nothing has expired or been missed."""

    def __init__(self, at_ms):
        self._behind_ms = super().now_ms() - at_ms

    def now_ms(self):
        return super().now_ms() - self._behind_ms

    def agreed_ms(self, server_ms):
        return server_ms - self._behind_ms


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.*.*/")), ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def kept(release, tmp_path, monkeypatch):
    """All that write.py had a release write, as if it had done so in the working directory."""
    with tarfile.open(release / "kept.tar.gz") as archive:
        archive.extractall(tmp_path, filter="tar")
    for file in (file for pattern in NAMING_FOLDERS for file in tmp_path.rglob(pattern)):
        file.write_bytes(file.read_bytes().replace(WRITTEN_IN.encode(), bytes(tmp_path)))
    with closing(apsw.Connection(str(tmp_path / "gateway/witness-state/witness.db"))) as db:
        db.execute("UPDATE records SET value = replace(value, ?, ?)", (WRITTEN_IN, str(tmp_path)))
    monkeypatch.setenv("MODEL_URL", "https://example.org")  # its config needs one; nothing calls it
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def about(kept):
    return json.loads((kept / "about.json").read_bytes())


@pytest.fixture
def then(about):
    return Then(about["at_ms"])
