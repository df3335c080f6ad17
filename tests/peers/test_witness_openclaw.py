"""Not run in CI. With `openclaw` on PATH:

tests/peers/offline .venv/bin/pytest -m peers -s tests/peers/test_witness_openclaw.py
"""

import hashlib
import json
import os
import shutil
import urllib.request

import apsw
import pytest

from midwatch.core.clock import Clock
from tests.peers.openclaw_home import GROUP, PORT, EchoingTelegram, Home
from tests.support.checks import codes
from tests.support.telegram import SENDS, error

AGENT = "agents/main/agent/openclaw-agent.sqlite"
SHARED = "state/openclaw.sqlite"

pytestmark = [
    pytest.mark.peers,
    pytest.mark.timeout(1_800),
    pytest.mark.skipif(not shutil.which("openclaw"), reason="openclaw is not on PATH"),
]


@pytest.fixture
async def home(tmp_path, model):
    async with EchoingTelegram(Clock()) as telegram:
        home = Home(tmp_path, telegram, model)
        try:
            await home.peer.start()
            await home.converse("hello", 1, "Hello to you")
            assert not home.seen, "while it was starting"
            yield home
        finally:
            await home.peer.kill()


async def test_a_healthy_openclaw_gives_no_finding(home):
    await home.converse("a long question " * 80, 2, "A **long** answer. " * 100)
    home.say("chatter that is not for the bot", GROUP, sender=1)
    await home.converse("from someone who is not paired", 77)
    await home.converse("@test_bot this one is", GROUP, "To the group", sender=1)
    await home.converse("/status", 3)

    home.slowly = True  # which makes it send a preview, and edit that
    home.say("stream it", 4, "word " * 50 + "end")
    await home.watch_until(lambda: any("end" in text for text in home.telegram.texts(4)))
    await home.watch_for(2)
    home.slowly = False

    await home.begin_turn("think about it", 5, "Thought about it")
    for text, chat in (("queued behind it", 6), ("a burst", 5), ("of two", 5)):
        home.say(text, chat)
    await home.watch_for(3)
    home.thinking.set()
    await home.watch_until(lambda: home.telegram.texts(6) and len(home.telegram.texts(5)) > 1)

    await home.begin_turn("never mind this", 7, "Too late")
    await home.converse("/stop", 7)
    home.thinking.set()

    await home.begin_turn("answer during an outage", 8, "Sent on a later try")
    await home.telegram.stop()
    home.thinking.set()
    await home.watch_for(4)
    await home.telegram.start()
    await home.watch_until(lambda: home.telegram.texts(8))

    home.say("say nothing", 9, "NO_REPLY")
    await home.watch_for(8)
    home.reply = "HEARTBEAT_OK"
    jobs = json.loads(await home.command("cron", "list", "--json"))["jobs"]
    assert len(jobs) == 3
    for job in jobs:
        await home.command("cron", "run", job["id"])
    await home.watch_for(10)
    await home.converse("/compact", 1, "A summary")
    await home.converse("/new", 1)
    await home.converse("and after that", 10, "All is well")
    await home.watch_for(40)
    assert not home.seen
    assert home.latest.verdict == "ok", home.latest

    # Whatever still waited for an answer or a receipt would be late by this measure.
    impatient = await home.watcher('answer_within = "20s"').once()
    assert impatient.verdict == "ok", impatient


async def test_lost_replies_and_failed_jobs_are_found(home):
    home.telegram.fault = lambda call: call.method in SENDS and error(502, "Bad Gateway")
    home.say("will this arrive?", 2, "It will not")
    assert "It will not" in (await home.finds("502 on sends", "undelivered", ":2")).evidence

    home.reply = "The digest"
    job = ("--every", "20s", "--session", "isolated", "--message", "digest", "--announce")
    await home.command(
        "cron", "add", "--name", "digest", *job, "--channel", "telegram", "--to", "9"
    )
    assert "The digest" in (await home.finds("job's send lost", "job-undelivered")).evidence
    home.telegram.fault = lambda call: None
    await home.watch_until(lambda: not home.finding("job-undelivered"))

    await home.converse("this overwrites the session's trace", 3, "Arrived")
    await home.converse("this gets an error notice", 4, "")
    assert "empty" in (await home.finds("empty model reply", "unanswered", ":4")).evidence
    assert "empty" in (await home.finds("job's empty reply", "job-undelivered")).evidence
    for result in (home.latest, await home.watched.once()):
        assert [f.subject for f in result.findings if f.code == "undelivered"] == ["telegram:2"]

    home.gateway().suspend()
    await home.finds("SIGSTOP", "process-frozen", within_s=10)
    home.watched = home.watcher('answer_within = "10s"')
    await home.finds("job not run while frozen", "job-missed", "digest")
    home.reply = "The digest"
    home.gateway().resume()
    await home.watch_until(
        lambda: not home.finding("process-frozen") and not home.finding("job-missed")
    )


async def test_kills_are_found_and_a_recovery_is_seen(home):
    await home.begin_turn("cut short", 2, "Recovered")
    await home.peer.kill()
    await home.finds("kill -9 mid-turn", "process-dead", within_s=5)
    assert codes(await home.watched.once()) == ["process-dead", "unanswered"]
    home.thinking.set()
    await home.peer.start()
    await home.watch_until(lambda: "Recovered" in home.telegram.texts(2))
    await home.watch_until(lambda: home.latest.verdict == "ok", 10)
    assert {finding.code for finding in home.seen} == {"process-dead"}
    assert (await home.watcher('answer_within = "1s"').once()).verdict == "ok"

    await home.peer.kill()
    await home.peer.start()
    await home.converse("still there?", 1, "Yes")
    await home.peer.kill()
    await home.peer.start()
    await home.finds("a fourth start, after three kills", "crash-loop")


async def test_damaged_stores_are_found_and_reading_changes_nothing(home, tmp_path):
    await home.stop()
    before = contents(home.path)
    assert codes(await home.watched.once()) == codes(await home.look()) == ["process-dead"]
    assert contents(home.path) == before

    for store in (AGENT, SHARED):
        for name, part in (("halved", 0.5), ("emptied", 0)):
            copy = tmp_path / f"{name}-{store[:5]}"
            for folder in ("agents", "state"):
                shutil.copytree(home.path / folder, copy / folder)
            os.truncate(copy / store, int((copy / store).stat().st_size * part))
            found = (await home.watcher(path=copy).once()).findings
            assert [f.subject for f in found if f.code == "store-corrupt"] == [str(copy / store)]
            print(f"{store} {name}: store-corrupt")

    os.truncate(home.path / AGENT, 0)
    await home.peer.start()
    await home.converse("as if nothing had happened", 2, "Who are you?")
    assert "store-shrunk" in {finding.code for finding in home.seen}
    assert codes(await home.watched.once()) == ["store-corrupt"]
    print("started on an emptied store: store-shrunk, and store-corrupt with no memory")

    await home.stop()
    overwrite_root(home.path / AGENT, "transcript_events")
    await home.peer.start()
    home.say("is anyone there?", 3, "No")
    await home.finds("one page overwritten", "store-corrupt", within_s=5)
    await home.finds("and so no turn begins", "unanswered", ":3", within_s=400)
    with urllib.request.urlopen(f"http://127.0.0.1:{PORT}/readyz", timeout=30) as ready:
        assert ready.status == 200
    assert home.finding("store-corrupt")


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {f: (f.stat().st_mtime_ns, hashlib.sha256(f.read_bytes()).digest()) for f in files}


def overwrite_root(path, table):
    db = apsw.Connection(str(path))
    [(page,)] = db.execute("SELECT rootpage FROM sqlite_schema WHERE name = ?", (table,))
    size = db.pragma("page_size")
    db.close()
    with path.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
