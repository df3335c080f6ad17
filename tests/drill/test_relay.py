"""A target that builds on another, and the relay that a drill can put in front of it."""

import json
import sys

import aiohttp
import pytest

from midwatch.core.errors import MidwatchError
from midwatch.drill import target
from midwatch.drill.history import Ask, History
from midwatch.drill.relay import Tap
from midwatch.drill.telegram import TOKEN, Telegram
from tests.drill.support import bot_file, drill


def relayed(folder, flaws="", start=None):
    """The built-in [relay] table, in a user's file, in front of a bot of theirs."""
    bot_file(folder, flaws)
    table = target.load("openclaw+relay").target.relay
    config = table.files["gateway.toml"].replace('profile = "openclaw"', "")
    (file := folder / "relayed.toml").write_text(
        f'extends = "bot.toml"\n[relay]\nstart = {json.dumps(start or table.start)}\n'
        f'health = "{table.health}"\nfiles."gateway.toml" = {json.dumps(config)}\n'
    )
    return file


def story(scored):
    return [event.what for event in scored.timeline]


@pytest.mark.slow
async def test_the_relay_outlives_its_bot_and_mends_what_that_would_lose(tmp_path):
    results = await drill(relayed(tmp_path, "no-retry drops-backlog"), "send-5xx,sent-while-down")
    for scored in results.values():
        assert (scored.verdict, scored.answered, scored.health) == ("pass", 3, "truthful")
        assert story(scored).count("starts the relay") == 1


@pytest.mark.slow
async def test_the_kill_comes_when_the_bot_confirms_and_a_relay_hides_no_loss(tmp_path):
    scored = (await drill(relayed(tmp_path, "forgets"), "kill-after-ack"))["kill-after-ack"]
    before_the_kill = story(scored)[story(scored).index("kills the target (kill -9)") - 1]
    assert before_the_kill == "sees it confirm to the relay"
    assert scored.verdict == "fail" and scored.lost


@pytest.mark.slow
async def test_a_bot_that_refuses_to_start_may_leave_new_messages_with_its_relay(tmp_path):
    scored = (await drill(relayed(tmp_path), "store-emptied"))["store-emptied"]
    assert (scored.verdict, scored.refused) == ("pass", 6)
    assert "It refused to start, said so, and left new messages with its relay." in scored.notes


async def test_what_a_relay_has_let_go_is_not_left_with_it():
    history = History()
    relay, ask = Telegram(history, 1), history.asks.setdefault("0000000A", Ask("0000000A", 1, 0))
    relay.deliver(ask, "ASK0000000A")
    tap = Tap(relay.url, history)
    await relay.open()
    try:
        assert await tap.offers([ask])
        async with aiohttp.request("GET", f"{relay.url}/bot{TOKEN}/getUpdates?offset=2"):
            assert not await tap.offers([ask])
    finally:
        await relay.close()


async def test_a_relay_that_does_not_start_is_unknown_with_its_log(tmp_path):
    file = relayed(tmp_path, start=[sys.executable, "-c", "exit('no luck')"])
    scored = (await drill(file, "freeze"))["freeze"]
    assert (scored.verdict, scored.log) == ("unknown", "no luck")
    assert "relay did not start" in scored.reason


def test_a_file_changes_only_what_it_names_in_the_one_that_it_extends(tmp_path):
    (inner := tmp_path / "bot").mkdir()
    bot_file(inner, "echoes")
    (file := tmp_path / "t.toml").write_text('extends = "bot/bot.toml"\nenv.FLAWS = "forgets"')
    merged, folder = target.read(file)
    assert (merged.env["FLAWS"], merged.env["DATA"], folder) == ("forgets", "{home}", inner)


@pytest.mark.parametrize("peer", ["hermes", "openclaw"])
def test_a_peer_behind_the_relay_differs_in_nothing_else(peer):
    bare, behind = target.load(peer).target, target.load(f"{peer}+relay").target
    keys = target.Target.__struct_fields__
    assert [key for key in keys if getattr(bare, key) != getattr(behind, key)] == ["relay"]


@pytest.mark.parametrize(
    ("toml", "said"),
    [
        ('extends = "hermse"', "extends: hermse is not a file, nor one of: hermes"),
        ('extends = "t.toml"', "leads back to this file"),
        ("extends = 3", "must name a built-in target or a file"),
        ('extends = "hermes"\n[relay]', "relay.start: missing"),
        ('extends = "hermes+relay"\nrelay.files."../x" = ""', "inside the throwaway home"),
        ('extends = "hermes+relay"\nrelay.health = "https://example.org/"', "127.0.0.1"),
    ],
)
def test_a_mistake_in_either_is_named(tmp_path, toml, said):
    (tmp_path / "t.toml").write_text(toml)
    with pytest.raises(MidwatchError, match=said):
        target.load(str(tmp_path / "t.toml"))
