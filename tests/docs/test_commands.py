"""Every command in the manual is run, in its page's order, or is listed here with the reason."""

import re

import pytest

from midwatch.core.clock import Clock
from tests.docs.pages import PAGES, commands
from tests.docs.sandbox import Sandbox
from tests.radar.github import FakeGitHub

NOT_RUN = {
    r"^(make|pip|\. \.venv/\S+|tests/peers/offline) ": "it installs, as CI does",
    r"^midwatch drill ": "it takes minutes, or needs the real agent; tests/drill runs each kind",
    r"^midwatch mcp ": "it serves a client; tests/gate/test_mcp.py is one",
    r"midwatch up --agent hermes": "it would call the port of a Hermes on this machine",
    r"^curl https://matrix": "it is the homeserver's, and not ours",
}
EXITS = {
    r"^midwatch check ~/.openclaw": 3,  # it was made on the simulated clock
    r"^midwatch check(?! -c)": 1,  # Hermes is stopped
    r"^midwatch status": 1,  # a call's outcome is unknown
    r"^midwatch init --for": 3,  # no agent polls the relay
}
_GROUPS = 3


@pytest.fixture
async def github():
    async with FakeGitHub(Clock()) as fake:
        yield fake


def listed(table, command):
    return next((value for pattern, value in table.items() if re.search(pattern, command)), None)


def test_each_exception_is_still_needed():
    written = [command for page in PAGES for command in commands(page)]
    assert [p for p in NOT_RUN | EXITS if not any(re.search(p, each) for each in written)] == []


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize("group", range(_GROUPS))
async def test_the_manual_s_commands_work(gateway, real_telegram, model, github, group):
    await (sandbox := Sandbox(gateway, real_telegram, model, github)).prepare()
    faults, ran = [], 0
    for page in PAGES[group::_GROUPS]:
        (unused := sandbox.home / page.stem).mkdir()
        for command in commands(page):
            if listed(NOT_RUN, command):
                continue
            folder = unused if "init --for" in command else sandbox.work
            if command.startswith("midwatch up") and "upgrade" not in command:
                folder = sandbox.spare_folder("spare")
            code, output = await sandbox.run(command, folder)
            if code != (listed(EXITS, command) or 0) or "Traceback" in output:
                faults.append(f"{page.name}: {command}\nexit {code}: {output[-600:]}")
            ran += 1
        if any("--for hermes --apply" in command for command in commands(page)):
            code, output = await sandbox.run("midwatch init --for hermes --undo", unused)
            assert code == 0, output  # the next page's reader has not attached it yet
    assert not faults, "\n\n".join(faults)
    assert ran > 5
