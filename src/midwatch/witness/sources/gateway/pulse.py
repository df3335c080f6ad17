"""Whether a gateway is alive, and what it says is wrong. Nothing here sends a token."""

import re
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from midwatch.core import config, files
from midwatch.core.errors import InvalidInput
from midwatch.core.secrets import excerpt
from midwatch.core.threads import in_thread
from midwatch.homes import gateway, processes, sqlite
from midwatch.store.opening import ADDRESS
from midwatch.witness.checks import web
from midwatch.witness.results import Finding, Result
from midwatch.witness.sources import liveness

_FIRST_START_S = 40


class _Problem(NamedTuple):
    detail: str
    action: str
    confirm_s: float
    cause: bool = True  # not where it may concern one chat only, and would hide all the others


_STORE = "Look at its disk or database server."
_STATUS = "Run `midwatch status`."
_PROBLEMS = {
    # OpenClaw takes up to two minutes to start.
    "agent-down": _Problem("its agent cannot take turns", "Start the agent.", 150),
    "channel-down": _Problem("a channel can receive nothing", "Check its network.", 60),
    "channel-refused": _Problem(
        "a platform refuses it", "Check the token and its permissions.", 10
    ),
    "mail-bounced": _Problem("a reply by e-mail has bounced", _STATUS, 0, False),
    "channel-conflict": _Problem("another program takes its bot's messages", "Stop that one.", 30),
    "halted": _Problem("it is halted, and its messages wait", "Run `midwatch resume`.", 600),
    "crash-loop": _Problem("turns are paused after repeated crashes", "Read its log.", 0),
    "messages-failing": _Problem("one message after another fails", "Read its log.", 0),
    "backlog-full": _Problem("its backlog is full, and it refuses messages", _STATUS, 30),
    "store-failing": _Problem("it cannot write, and refuses messages", _STORE, 20),
    "store-stalled": _Problem("a write to its store does not end", _STORE, 20),
    "store-unreadable": _Problem("it cannot read its store", _STORE, 20),
    "checkpoint-blocked": _Problem("a reader makes its WAL grow", "Close that reader.", 300, False),
    "turns-stalled": _Problem("turns do not end", _STATUS, 120, False),
    "sends-stuck": _Problem("replies wait to be sent", _STATUS, 120, False),
    "loop-stalled": _Problem("it keeps standing still", "Look at the machine's load.", 60, False),
    "stopping": _Problem("it is stopping, and takes no messages", "Read its log.", 120, False),
}
_OTHER = _Problem("it reports a problem", _STATUS, 60, False)


class _Ready(Struct):
    ready: bool
    problems: list[Annotated[str, msgspec.Meta(pattern=r"^[a-z-]{1,40}$")]]


class Pulse(NamedTuple):
    url: str | None = None  # only where a gateway has just answered
    problems: tuple[str, ...] = ()


async def of_home(home: Path, within_s: float, result: Result, *, has_run: bool) -> Pulse:
    try:
        if url := await in_thread(_address, home, result, has_run):
            return await _ask(url, within_s, result)
    except web.NoAnswer as error:
        if not await in_thread(_address, home, result, has_run):  # it has just stopped
            return Pulse()
        if error.timed_out:
            result.findings.append(liveness.frozen(home, f"it has its lock, but gives {error}"))
        else:
            said = f"it has its lock, but cannot be asked ({error}). For a container, use `url`"
            result.doubt(said, "process-frozen", *_PROBLEMS)
    return Pulse()


async def of_url(url: str, within_s: float, result: Result) -> Pulse:
    try:
        return await _ask(url, within_s, result)
    except web.NoAnswer as error:
        down = liveness.frozen if error.timed_out else liveness.dead
        result.findings.append(down(web.shown(url), str(error)))
        return Pulse()


def _has_owner(home: Path, result: Result, has_run: bool) -> bool:
    if kind := sqlite.shared_folder(home):
        result.doubt(f"{home} is on {kind}, across which its lock cannot be seen. Use `url`")
        return False
    if gateway.is_locked(home):
        pid = gateway.owner(home)
        if pid is None or processes.look_up(pid).state != "stopped":
            return True
        found = liveness.frozen(home, f"pid {pid} has been stopped by a signal")
    elif has_run or gateway.is_home(home):
        found = liveness.dead(home, f"no process has the lock on {home / gateway.LOCK}")
    else:
        found = liveness.dead(home, f"no gateway has ever run in {home}")
        found = replace(found, confirm_s=_FIRST_START_S)
    result.findings.append(found)
    return False


def _address(home: Path, result: Result, has_run: bool) -> str | None:
    """It means something only while the folder has an owner."""
    if not _has_owner(home, result, has_run):
        return None
    try:
        return config.url(files.read_bounded(home / ADDRESS, 1_000).decode())
    except FileNotFoundError:
        result.coverage["process"] = "it has no listener, so it is judged by its lock"
    except (OSError, ValueError, InvalidInput) as error:
        result.doubt(f"{home / ADDRESS} cannot be used: {error}", "process-frozen", *_PROBLEMS)
    return None


async def _ask(url: str, within_s: float, result: Result) -> Pulse:
    alive = await web.fetch(f"{url}/-/healthy", within_s, limit_bytes=1_000_000)
    if alive.status == 403 and b"`hosts`" in alive.body:
        result.doubt(f"{web.shown(url)} answers, but not to that name. Add it to its `hosts`")
        return Pulse()
    if alive.status != 200 or not re.search(rb'"alive": ?true', alive.body):
        said = f"what answers there is not the gateway: HTTP {alive.status}: {excerpt(alive.body)}"
        raise web.NoAnswer(said, timed_out=alive.status == 504)
    try:
        answer = await web.fetch(f"{url}/-/ready", within_s)
        return Pulse(url, tuple(msgspec.json.decode(answer.body, type=_Ready).problems))
    except (web.NoAnswer, ValueError) as error:
        result.doubt(f"it is alive, but does not say whether it is ready: {error}", *_PROBLEMS)
        return Pulse()


def pass_on(subject: str, code: str, details: list[str]) -> Finding:
    problem = _PROBLEMS.get(code, _OTHER)
    return Finding(
        code=code,
        subject=subject,
        detail=problem.detail,
        evidence="; ".join(details) or f"its /-/ready reports {code}",
        action=problem.action,
        confirm_s=problem.confirm_s,
        cause=problem.cause,
    )
