"""Each flaw of a bot fails exactly the scenarios that it implies. Slow, so not in `make test`."""

import pytest

from tests.drill.support import bot_file, drill, verdicts
from tests.support.process import midwatch

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

NEEDS_COMMANDS = {
    "background-job",
    "cron-undelivered",
    "upgrade-interrupted",
    "repair-keeps-files",
    "restore",
}


@pytest.mark.parametrize(
    ("flaws", "failing"),
    [
        ("", set()),
        (
            "no-retry says-nothing no-dedupe answers-bots starts-afresh acks-first",
            {"send-5xx", "send-refused", "rate-limit"}
            | {"empty-reply", "tool-then-no-reply", "model-down"}
            | {"duplicate-update", "bot-loop", "store-damaged", "store-emptied", "disk-full"},
        ),
        (
            "no-mark drops-backlog kills-old-pid",
            {"send-timeout", "kill-after-send", "sent-while-down", "stale-pid"},
        ),
        (
            "forgets no-lock",
            # Its second copy writes off the first's work, and then both answer what is new.
            {"kill-mid-turn", "kill-after-ack", "kill-after-send", "second-instance"},
        ),
    ],
)
async def test_flaws_fail_exactly_what_they_imply(tmp_path, flaws, failing):
    results = await drill(bot_file(tmp_path, flaws))
    story = {name: (each.verdict, each.reason) for name, each in results.items()}
    assert verdicts(results, "skipped") == NEEDS_COMMANDS, story
    assert (verdicts(results, "fail"), verdicts(results, "unknown")) == (failing, set()), story


@pytest.mark.release
@pytest.mark.timeout(600)
async def test_midwatch_passes_every_scenario(tmp_path):
    done = await midwatch("drill", "midwatch", "--json", cwd=tmp_path, within_s=590)
    passed = {each["name"] for each in done.json["scenarios"] if each["verdict"] == "pass"}
    assert (done.code, len(passed), len(passed & NEEDS_COMMANDS)) == (0, 29, 5), done.err
    assert {each["health"] for each in done.json["scenarios"] if each["name"] in passed} == {
        "truthful"
    }
