"""Stores that a released version wrote, in tests/released, must open whole."""

import gzip
import json
import shutil
from pathlib import Path

import msgspec
import pytest

from midwatch.store import cursors
from tests.background.support import listed
from tests.support.rig import replies

RELEASED = sorted(Path(__file__).parents[1].glob("released/format-*"))


@pytest.mark.parametrize("release", RELEASED, ids=lambda folder: folder.name)
async def test_a_released_store_and_its_config_open_whole_and_go_on(real_rig, release):
    shutil.copytree(release, real_rig.folder, dirs_exist_ok=True)
    (state := real_rig.folder / "gateway-state").mkdir()
    shutil.copy(release / "store.json", state)
    (state / "midwatch.db").write_bytes(gzip.decompress((release / "midwatch.db.gz").read_bytes()))
    *ended, waiting = json.loads((release / "messages.json").read_text("utf-8"))
    await real_rig.start()
    assert waiting["state"] == "queued"
    assert replies(await real_rig.outcome(waiting["id"])) == [f"0 before: {waiting['text']}"]
    assert json.loads(msgspec.json.encode(await real_rig.all()))[:-1] == ended
    assert replies(await real_rig.ask("more", "demo")) == ["3 before: more"]
    assert len(await real_rig.store.read.claims(None, 0, 10)) == 1
    if int(release.name.removeprefix("format-")) >= 8:
        found = (await listed(real_rig)).values()
        assert [(each.name.partition("@")[0], each.state) for each in found] == [
            ("digest", "active"),
            ("reminder", "active"),
        ]
        assert replies(await real_rig.ask("notes", "notes")) == ["Remember the milk"]
        stored = await real_rig.store.transact(cursors.of, "slack")
        assert stored == json.loads((release / "cursors.json").read_text("utf-8"))
