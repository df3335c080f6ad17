"""`drill radius`: on real processes with short settings, and on a live stack's commands."""

import asyncio
import json
import os
import pty
import signal
import sys
from functools import partial

import psutil
import pytest
from aiohttp import web

from midwatch.core.errors import ConfigError, Conflict, InvalidInput
from midwatch.drill import processes
from midwatch.drill.radius import live, results, steps
from midwatch.drill.radius.live import Live
from midwatch.drill.radius.results import Limits
from midwatch.drill.radius.run import run
from midwatch.drill.radius.throwaway import Throwaway
from midwatch.drill.server import Fake

GATEWAY = """
[[checks]]
name = "gateway"
kind = "midwatch"
home = "gateway-state"
every = "1s"
for = "1s"
"""
RECORDER = """
[[checks]]
name = "recorder"
kind = "sql"
database = "audit.db"
query = "select max(written_at) from audit"
every = "1s"
fresh = "%s"
"""
# A heartbeat comes only once a minute, so here the second witness asks.
OUTSIDE = """
[[checks]]
name = "witness"
kind = "http"
url = "http://{witness}/-/ready"
every = "1s"
"""
EARLY, LATE = "2027-01-01T00:00:00Z", "2027-01-01T00:01:00Z"
SHORT = Limits(page_s=0.2, recovery_s=0.2)


def by_role(report):
    return {figures.role: figures for figures in report.roles}


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


@pytest.mark.slow
async def test_real_processes_page_for_every_role_and_a_lax_check_fails_the_drill(monkeypatch):
    """The stacks run side by side, since they mostly wait."""

    def drill(roles, fresh, limit_s):
        stack = Throwaway(GATEWAY + RECORDER % fresh, OUTSIDE)
        stack.roles = roles
        return run(stack, Limits(page_s=limit_s, ack_s=limit_s), print)

    monkeypatch.setattr("midwatch.drill.radius.run._SIGNALS", ())  # they would swap handlers
    before = set(processes.descendants())
    *passed, failed = await asyncio.gather(
        drill(["gateway", "route"], "1h", 30),
        drill(["recorder", "witness"], "2s", 30),
        drill(["recorder"], "1h", 5),
    )

    assert [(each.exit_code, each.ack_simulated) for each in passed] == [(0, True)] * 2, passed
    measured = [f for each in passed for f in each.roles if f.verdict != "skipped"]
    checks = {f.role: f.page.partition(":")[0] for f in measured}
    assert checks == {role: role for role in results.ROLES} | {"route": "gateway"}
    assert all(0 < f.page_s <= f.ack_s for f in measured)
    recorder = by_role(failed)["recorder"]
    assert (failed.exit_code, recorder.verdict, recorder.page_s) == (1, "fail", None)
    assert recorder.reason == "no page within 5 s; the witness has recorder as ok"
    assert set(processes.descendants()) <= before


class Scripted(Fake):
    """A witness's status, for a stack whose roles are stopped while a file `ROLE.down` exists."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.file = folder, folder / "radius.toml"
        self.incident = {}  # how the incident of a stop differs from one that is paged and acked
        self.change = lambda status, down: None
        self.route = "ntfys://example.org"

    def write(self, *roles, **commands):
        text = f'[witness]\nurl = "{self.url}"\ntoken = "read-token"\n'
        for role in roles:
            text += f"[{role}]\n" * (role != "witness")
            text += f'check = "{role}"\n' * (role in ("gateway", "recorder"))
            for key, effect in (("stop", "touch"), ("start", "rm -f")):
                script = commands.get(f"{key}_{role}", f"{effect} {role}.down")
                words = ["sh", "-c", f"echo {key} {role} >>ran; {script}"]
                text += f"{key} = {json.dumps(words)}\n"
        self.file.write_text(text)

    def down(self):
        return {path.stem for path in self.folder.glob("*.down")}

    def ran(self):
        path = self.folder / "ran"
        return path.read_text().splitlines() if path.exists() else []

    async def handle(self, request):
        if request.headers.get("Authorization") != "Bearer read-token":
            return web.Response(status=401)
        down = self.down()
        routes = [{"route": self.route, "error": "refused" if "route" in down else None}]
        status = {
            "checks": [
                {"name": name, "kind": kind, "verdict": "ok", "quiet": None}
                for name, kind in (("gateway", "midwatch"), ("recorder", "sql"))
            ],
            "incidents": [incident(name) | self.incident for name in down - {"route"}],
            "recipients": [{"name": "on-call", "level": 1, "routes": routes, "waiting": 0}],
        }
        return self.change(status, down) or web.json_response(status)

    async def drill(self, limits=SHORT):
        return await run(Live(self.file), limits, print)

    async def command(self, *arguments, stdin=asyncio.subprocess.DEVNULL):
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "midwatch", "drill", "radius", *arguments),
            cwd=self.folder,
            env=os.environ | {"TMPDIR": str(self.folder)},
            stdin=stdin,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )


def incident(check):
    return {
        "id": "7",
        "check": check,
        "code": "process-dead",
        "opened_at": EARLY,
        "closed_at": None,
        "acknowledged_by": "on-call",
        "accepted": {"on-call": LATE},
    }


@pytest.fixture
async def stack(tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "_LOOK_EVERY_S", 0.01)
    stack = Scripted(tmp_path)
    await stack.open()
    stack.write("gateway")
    yield stack
    await stack.close()


async def test_a_live_stack_is_drilled_in_turn_once_that_is_typed_and_the_figures_are_kept(stack):
    stack.write("witness", "gateway", "recorder", "route")
    (record := stack.folder / "radius.jsonl").write_text('{"torn')
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"stop\n")
    process = await stack.command("radius.toml", "--json", stdin=terminal)
    report = json.loads((await process.communicate())[0])
    os.close(keyboard), os.close(terminal)

    assert stack.ran() == [
        *("stop gateway", "start gateway", "stop recorder", "start recorder"),
        *("stop route", "stop gateway", "start route", "start gateway"),
    ]
    # With no second witness the first one's page cannot be seen.
    assert [each["verdict"] for each in report["roles"]] == ["pass", "pass", "unknown", "pass"]
    assert (process.returncode, report["ack_simulated"]) == (3, False)
    assert json.loads(record.read_text().splitlines()[1]) == report


async def test_without_confirmation_nothing_is_touched(stack):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\n")
    runs = [await stack.command("radius.toml"), await stack.command("radius.toml", stdin=terminal)]
    for process in runs:
        assert b"Nothing was touched" in (await process.communicate())[1]
        assert process.returncode == 2
    os.close(keyboard), os.close(terminal)
    assert list(stack.folder.iterdir()) == [stack.file]


@pytest.mark.parametrize(
    "unlike",
    [{"check": "recorder"}, {"code": "disk-filling"}, {"accepted": {}}, {"closed_at": EARLY}],
)
async def test_only_a_page_about_the_stop_counts(stack, unlike):
    stack.incident = unlike
    report = await stack.drill()
    assert (report.exit_code, report.roles[0].page_s, stack.down()) == (1, None, set())


async def test_an_earlier_incident_does_not_count(stack):
    old = incident("gateway") | {"accepted": {"on-call": EARLY}, "closed_at": LATE}
    stack.change = lambda status, _: status.update(incidents=[old])
    assert (await stack.drill()).roles[0].verdict == "fail"


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda s, _: s.update(incidents=[incident("recorder")]), "incident 7 is open"),
        (lambda s, _: s["checks"][0].update(quiet="silenced"), "gateway is silenced"),
        (lambda s, _: s["checks"][0].update(verdict="unknown"), "gateway is unknown"),
        (lambda s, _: s["checks"][0].update(name="other"), "no check named 'gateway'"),
        (lambda s, _: s["recipients"][0]["routes"][0].update(error="x"), "cannot be paged"),
        (lambda s, _: s.clear(), "cannot be read"),
    ],
)
async def test_a_stack_that_is_not_well_is_left_alone(stack, change, said):
    stack.change = change
    report = await stack.drill()
    assert (report.exit_code, stack.ran()) == (3, [])
    assert said in report.roles[0].reason


@pytest.mark.parametrize(
    "change",
    [
        lambda s, down: s.clear() if down else None,
        lambda s, down: s["checks"][0].update(quiet="silenced" if down else None),
    ],
)
async def test_no_page_is_unknown_if_the_witness_was_unseen_or_silenced(stack, change):
    stack.incident, stack.change = {"accepted": {}}, change
    report = await stack.drill(Limits(page_s=0.5))
    assert (report.exit_code, stack.ran()) == (3, ["stop gateway", "start gateway"])


@pytest.mark.parametrize(
    ("ack_s", "route", "verdict"),
    [(None, "ntfy://", "pass"), (0.1, "ntfy://", "fail"), (0.1, "pagerduty+https://", "unknown")],
)
async def test_an_acknowledgement_is_required_only_with_a_limit(stack, ack_s, route, verdict):
    stack.incident, stack.route = {"acknowledged_by": None}, route
    figures = (await stack.drill(Limits(page_s=0.6, ack_s=ack_s))).roles[0]
    assert (figures.verdict, figures.ack_s) == (verdict, None)
    assert figures.page == "gateway: process-dead"


async def test_a_route_that_still_takes_pages_proves_no_fallback(stack):
    stack.write("gateway", "route", stop_route="true")
    route = by_role(await stack.drill(Limits(page_s=10)))["route"]
    assert (route.verdict, route.page_s) == ("unknown", None)
    assert "still took the page" in route.reason


@pytest.mark.parametrize(("then", "said"), [("exit 4", "status 4"), ("sleep 60", "not finish")])
async def test_a_stop_that_fails_or_hangs_is_undone(stack, monkeypatch, then, said):
    monkeypatch.setattr(live, "COMMAND_WITHIN_S", 0.5)
    stack.write("gateway", stop_gateway=f"touch gateway.down; {then}")
    report = await stack.drill()
    assert (report.exit_code, stack.down()) == (3, set())
    assert said in report.roles[0].reason


async def test_a_bug_in_the_drill_still_restores(stack, monkeypatch):
    monkeypatch.setattr(Live, "see", None)
    with pytest.raises(TypeError):
        await stack.drill()
    assert stack.ran() == ["stop gateway", "start gateway"]


async def test_a_start_that_fails_ends_the_drill_and_names_the_command(stack):
    stack.write("gateway", "recorder", start_gateway="echo no such unit; exit 5")
    report = await stack.drill(Limits(page_s=10))
    assert (report.exit_code, stack.ran()) == (1, ["stop gateway", "start gateway"])
    [said] = report.not_restored
    assert said.startswith("THE GATEWAY MAY STILL BE STOPPED")
    assert "status 5 (no such unit)" in said
    assert f"cd {stack.folder} && sh -c 'echo start gateway" in said
    assert Live(stack.file).stopped() == ["gateway"]


async def test_nothing_more_is_stopped_until_the_stack_is_well_again(stack):
    stack.write("gateway", "recorder", start_gateway="true")
    report = await stack.drill(Limits(page_s=10, recovery_s=0.1))
    assert (report.exit_code, stack.ran()) == (3, ["stop gateway", "start gateway"])
    assert "NOT WELL AGAIN" in report.doubts[0]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_an_interruption_lets_the_stop_finish_and_then_restores(stack, number, request):
    # A shell starts a background job with SIGINT ignored, which the drill would respect.
    request.addfinalizer(partial(signal.signal, number, signal.signal(number, signal.SIG_DFL)))
    stack.incident = {"accepted": {}}
    stop = f"kill -{number.value} $PPID; touch gateway.down"
    stack.write("gateway", "recorder", stop_gateway=stop)
    report = await stack.drill(Limits(page_s=60))
    assert (report.exit_code, stack.down()) == (130, set())
    assert stack.ran() == ["stop gateway", "start gateway"]


async def test_after_a_kill_the_next_run_restores_first(stack):
    stack.write("recorder", stop_recorder="touch recorder.down; kill -9 $PPID")
    killed = await stack.command("radius.toml", "--yes")
    await killed.communicate()
    assert (killed.returncode, stack.down()) == (-9, {"recorder"})

    stack.write("gateway", "recorder")
    report = await stack.drill(Limits(page_s=10))
    assert stack.ran()[:3] == ["stop recorder", "start recorder", "stop gateway"]
    assert (report.exit_code, Live(stack.file).stopped()) == (0, [])


async def test_two_drills_do_not_share_a_stack(stack):
    async with Live(stack.file).opened():
        with pytest.raises(Conflict):
            await stack.drill()
    assert stack.ran() == []


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a child with its parent")
async def test_a_killed_drill_leaves_no_throwaway_process(stack):
    process = await stack.command()
    drill = psutil.Process(process.pid)
    await until(lambda: len(drill.children()) == 4)
    children = drill.children()
    await until(lambda: all(child.cmdline() != drill.cmdline() for child in children))
    process.kill()
    await process.communicate()
    await until(lambda: not any(map(processes.is_alive, children)))


@pytest.mark.parametrize(
    ("roles", "said"), [((), "no role has a stop command"), (("route",), "to cause a page")]
)
async def test_a_file_with_nothing_to_measure_is_refused(stack, roles, said):
    stack.write(*roles)
    with pytest.raises(ConfigError, match=said):
        Live(stack.file)


def test_a_record_that_cannot_be_written_is_refused_beforehand(tmp_path):
    with pytest.raises(InvalidInput, match="--record"):
        results.open_record(tmp_path)
