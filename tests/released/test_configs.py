"""A release's configs, which use every kind of agent, channel and check, keep their meaning."""

import pytest

from midwatch.drill import target
from midwatch.radar import rules
from midwatch.radar.rows import read_row
from midwatch.server import config as gateway
from midwatch.server.witness import config as witness
from tests.radar.rows import issue
from tests.support.attaching import main

pytestmark = pytest.mark.slow  # they load every platform's library


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("SECRET", "c3RhbmRzIGluIGZvciBldmVyeSBzZWNyZXQg")


def test_the_gateways(release):
    config = gateway.load(release / "gateway.toml")
    assert (config.process.state, config.process.drain_s) == (release / "state", 90)
    assert (config.rules.turns.attempts, config.rules.lanes.slots()["follow-up"]) == (5, 2)
    assert config.agent.system == "Costs are in ${CURRENCY}."
    assert config.agents["python"].target == "my_agent:reply"
    assert config.agents["command"].command == ("python3", "my bot.py")
    assert (len(config.agents), len(config.channels)) == (5, 7)
    assert set(config.channels["telegram"].allow) == {"12345"}
    assert [each.wish.name for each in config.schedules.values()] == ["digest", "disk"]


def test_the_witnesss(release):
    plan = witness.load_to_run(release / "witness.toml", trial=False).plan
    assert len({type(check) for check in plan.checks.values()}) == 16
    assert [(each.level, len(each.routes)) for each in plan.recipients] == [(1, 2), (2, 1)]
    assert (plan.escalate_after_s, plan.checks["nightly"].period_s) == (1_200, 86_400)


def test_a_policy_passes_its_cases(release):
    result = main(["policy", "test", str(release / "policy.toml")])
    assert (result.code, "5" in result.out) == (0, True), result


def test_a_drills_target(release):
    read, folder = target.read(release / "relayed-bot.toml")
    assert (read.start, read.patience_s, folder) == (("python3", "my_bot.py"), 60, release)
    assert read.relay.health == "http://127.0.0.1:{port}/-/ready"


def test_the_radars_rules(release):
    found = rules.load(release / "radar-rules.toml")
    titles = ("It leaks the key", "A memory leak", "密钥泄露了")
    issues = [read_row(issue(1, 0, None, "Urgent", title=title)) for title in titles]
    assert [found.classes_of(each) for each in issues] == [["security"], [], ["security"]]
    assert (found.priority(issues[0]), found.bots.include("janitor")) == ("top", True)
