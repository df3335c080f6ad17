"""When the witness itself sleeps, is cut off, loses its disk or gets a bad config."""

import asyncio
import threading

import pytest
from aiohttp import web

from midwatch.core.clock import Clock
from midwatch.core.errors import ConfigError, StoreLocked
from midwatch.core.threads import in_thread
from midwatch.store.records import Records
from midwatch.witness.checks.base import NoPath
from midwatch.witness.keeper import Keeper
from midwatch.witness.results import Result
from tests.support.server import FakeServer
from tests.support.witness import WitnessRig
from tests.witness.engine.conftest import check, finding

PING = '[[checks]]\nname = "nightly"\nkind = "ping"\nkey = "k"\nperiod = "10m"\ngrace = "1m"\n'


@pytest.mark.parametrize("disturb", ["step_wall", "skip"])
async def test_its_own_sleep_is_unknown_and_a_real_stop_still_pages(witness, pager, clock, disturb):
    await witness.start(PING + pager.recipient())
    await witness.call("GET", "/ping/k")
    await clock.run(60)
    getattr(clock, disturb)(8 * 3_600)
    await clock.run(500)
    assert (pager.pages(), await witness.verdicts()) == ([], {"nightly": "unknown"})
    await clock.until(pager.pages, within_s=110)


async def test_a_clock_put_back_neither_hides_a_stop_nor_delays_an_escalation(
    witness, pager, clock
):
    await witness.start(PING + pager.recipient() + pager.recipient("boss", "level = 2"))
    await witness.call("GET", "/ping/k")
    await clock.run(10)
    clock.step_wall(-86_400)
    await clock.until(pager.pages, within_s=730)
    clock.step_wall(-86_400)
    await clock.until(lambda: pager.pages("boss"), within_s=910)


async def test_after_a_reboot_what_it_watches_gets_time_to_start(
    witness, pager, clock, sees, monkeypatch
):
    await witness.start(check() + pager.recipient())
    await clock.run(15)
    await witness.stop()
    clock.skip(600)
    monkeypatch.setattr("psutil.boot_time", lambda: clock.now_ms() / 1000 - 5)
    sees["job"] = [finding("process-dead")]
    await witness.start()
    await clock.run(100)
    assert pager.pages() == []
    await clock.until(pager.pages, within_s=30)


class Proxy(FakeServer):
    """The witness's whole network."""

    async def handle(self, request):
        return web.Response(text="fine")


@pytest.fixture
async def network(monkeypatch):
    async with Proxy() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield proxy


async def test_its_own_lost_network_makes_50_checks_unknown_and_one_summary_follows(
    witness, pager, clock, network
):
    table = '[[checks]]\nname = "s{0}"\nkind = "http"\nurl = "http://s{0}.invalid/"\n'
    await witness.start("".join(map(table.format, range(50))) + pager.recipient())
    await clock.run(30)
    assert set((await witness.verdicts()).values()) == {"ok"}
    await network.stop()
    await clock.run(150)
    assert set((await witness.verdicts()).values()) == {"unknown"}
    await network.start()
    await clock.run(120)
    (page,) = pager.pages()
    assert page.title == "Recovered: (witness) (network-lost)" and "50 check(s)" in page.body


def remote(sees, name, up):
    async def run(look):
        if name not in up:
            raise NoPath("connection timed out")
        return Result()

    sees[name] = run
    return check(name, f'every = "4m"\nhost = "{name}.invalid"')


@pytest.mark.parametrize("others", [["b"], []])
async def test_a_host_is_blamed_when_another_answers_or_there_is_no_other(
    witness, pager, clock, sees, others
):
    up = {"a", *others}
    await witness.start("".join(remote(sees, name, up) for name in sorted(up)) + pager.recipient())
    await clock.run(230)
    up.remove("a")
    await clock.run(40)
    assert pager.titles() == ["Failing: a (unreachable)"]


async def test_when_no_host_answers_one_page_says_so_in_time_and_a_restart_mends_nothing(
    witness, pager, clock, sees
):
    up = {"a", "b"}
    await witness.start(remote(sees, "a", up) + remote(sees, "b", up) + pager.recipient())
    await clock.run(230)
    up.clear()
    await clock.until(pager.pages, within_s=40)
    await witness.crash()
    await witness.start()
    await clock.run(120)
    assert pager.titles() == ["Failing: (witness) (hosts-unreachable)"]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
async def test_with_its_disk_full_it_still_pages_and_says_so(disk, witness, pager, clock, sees):
    await witness.start(check() + pager.recipient())
    await clock.run(15)
    disk.full, sees["job"] = True, [finding()]
    await clock.run(60)
    assert pager.titles() == ["Failing: job (broken)", "Failing: (witness) (state-unwritable)"]
    disk.full = False
    await clock.run(30)
    await witness.crash()
    await witness.start()
    await clock.run(60)
    assert pager.titles()[2:] == ["Recovered: (witness) (state-unwritable)"]


async def test_a_stop_during_a_write_waits_for_it_and_saves_the_rest(tmp_path, monkeypatch):
    (keeper := Keeper(tmp_path, Clock())).open()
    begun, freed, events, save = threading.Event(), threading.Event(), [], Records.save

    def slow_save(records, changes):
        events.append("begun")
        begun.set()
        freed.wait()
        save(records, changes)
        events.append("ended")

    monkeypatch.setattr(Records, "save", slow_save)
    saving = asyncio.create_task(keeper.save())
    await in_thread(begun.wait)
    saving.cancel()
    await asyncio.wait([saving])
    closing = asyncio.create_task(keeper.close())
    await asyncio.sleep(0)  # its write has been started
    freed.set()
    await closing
    assert (events, keeper.error) == (["begun", "ended"] * 2, None)


@pytest.mark.parametrize("damage", [b"", b"not a database" * 500, None])
async def test_lost_state_is_kept_aside_and_paged_about(witness, pager, clock, tmp_path, damage):
    await witness.start(check() + pager.recipient())
    await witness.stop()
    db = tmp_path / "witness-state/witness.db"
    db.unlink() if damage is None else db.write_bytes(damage)
    await witness.start()
    await clock.run(10)
    assert pager.titles() == ["Failing: (witness) (state-lost)"]
    assert damage is None or (db.parent / "damaged-1/witness.db").read_bytes() == damage


async def test_a_store_deleted_under_it_is_written_again_from_memory(witness, pager, clock, sees):
    sees["job"] = [finding()]
    await witness.start(check() + pager.recipient())
    await clock.run(15)
    (witness.folder / "witness-state/witness.db").unlink()
    await clock.run(30)
    await witness.crash()
    await witness.start()
    await clock.run(30)
    assert pager.titles() == ["Summary, already failing: job (broken)"]


async def test_a_read_that_hangs_is_unknown_and_starts_no_second_thread(tmp_path, sees):
    release, reads, seen = threading.Event(), [], asyncio.Queue()

    async def hang(look):
        reads.append(1)
        await in_thread(release.wait)

    sees["job"] = hang
    rig = await WitnessRig(tmp_path, Clock()).start(
        "trial = true\n" + check(more='every = "1s"\ntimeout = "1s"')
    )
    rig.witness.scheduler._record = lambda check, result: seen.put_nowait(result.doubts[0].detail)
    try:
        assert "did not finish" in await seen.get() and "has not returned" in await seen.get()
        assert reads == [1]
    finally:
        release.set()
        await rig.close()


async def test_the_heartbeat_goes_only_while_checks_run_and_pages_can_get_out(
    witness, pager, clock, sees
):
    def beats():
        return sum(page.path == "beat" for page in pager.got)

    sees["job"] = [finding()]  # what it watches may fail; the witness is still doing its job
    await witness.start(f'heartbeat = "{pager.url}/beat"\n' + check() + pager.recipient())
    await clock.run(185)
    assert beats() == 4 and (await witness.call("GET", "/-/ready", None))[0] == 200
    sees["job"] = lambda look: asyncio.Event().wait()
    await clock.run(60)
    before = beats()
    await clock.run(180)
    assert beats() == before and (await witness.call("GET", "/-/ready", None))[0] == 503
    assert await witness.verdicts() == {"job": "failing"}
    assert "overdue" in (await witness.status())["heartbeat_error"]


async def test_a_witness_that_can_page_nobody_stops_its_heartbeat(witness, pager, clock):
    pager.down.add("me")
    await witness.start(f'heartbeat = "{pager.url}/beat"\n' + check() + pager.recipient())
    await clock.run(400)
    assert "no route takes a page" in (await witness.status())["heartbeat_error"]
    pager.down.clear()
    await clock.run(400)
    assert (await witness.status())["heartbeat_error"] is None


async def test_a_changed_config_is_taken_up_and_a_broken_one_is_not(witness, pager, clock, sees):
    await witness.start(PING + check() + pager.recipient())
    await witness.call("GET", "/ping/k")
    await clock.run(300)
    witness.write(PING + check("new") + pager.recipient())
    await clock.run(5)
    assert await witness.verdicts() == {"nightly": "ok", "new": "ok"}
    witness.write(PING + check("new", 'evry = "1s"') + pager.recipient())
    await clock.run(4)
    assert [found["code"] for found in (await witness.status())["findings"]] == ["config-invalid"]
    sees["new"] = [finding()]
    await clock.run(370)
    assert [title.split(": ")[1] for title in pager.titles()] == [
        "new (broken)",
        "(witness) (config-invalid)",
        "nightly (ping-missed)",
    ]
    assert "checks[new].evry: unknown key. Did you mean 'every'?" in pager.pages()[1].body


async def test_a_recipient_added_to_a_trial_hears_of_what_is_open(witness, pager, clock, sees):
    sees["job"] = [finding()]
    await witness.start("trial = true\n" + check())
    await clock.run(60)
    witness.write(check() + pager.recipient())
    await clock.until(pager.pages, within_s=10)


async def test_a_second_witness_on_one_folder_is_refused(witness, pager, clock, monkeypatch):
    monkeypatch.setattr("midwatch.store.lock._WAIT_S", 0)
    await witness.start(check() + pager.recipient())
    with pytest.raises(StoreLocked, match="another witness"):
        await WitnessRig(witness.folder, clock).start()


RECIPIENT = '[[recipients]]\nname = "me"\nurl = "{}"\n'


@pytest.mark.parametrize(
    ("toml", "said"),
    [
        (check(), "nobody would be told"),
        ("trial = true", "checks: there must be from 1"),
        (check() + check("JOB"), "two are named"),
        (check(more='depends_on = ["jbo"]'), "no check named 'jbo'"),
        (check("a", 'depends_on = ["b"]') + check("b", 'depends_on = ["a"]'), "circle"),
        (PING + PING.replace("nightly", "other"), "same key"),
        ('[checks]\nname = "a"', r"each written \[\[checks\]\]"),
        ('[agent]\nkind = "echo"', "a gateway's config"),
        (check() + RECIPIENT.format("on-call@example.org"), r"recipients\[me\].url: must be a URL"),
        (
            check() + RECIPIENT.format("nope://hunter2hunter2"),
            "Apprise does not understand nope://",
        ),
        (check() + RECIPIENT.format("pagerduty+https://host.invalid/"), "ROUTING_KEY"),
        (
            '[[checks]]\nname = "t"\nkind = "telegram"\ntoken = "42:abc"\n'
            + RECIPIENT.format("telegram://42:abc/7"),
            "the agent's own bot",
        ),
    ],
)
async def test_a_config_that_would_fail_silently_is_refused(witness, toml, said):
    with pytest.raises(ConfigError, match=said) as refusal:
        await witness.start(toml)
    assert "hunter2" not in str(refusal.value)
