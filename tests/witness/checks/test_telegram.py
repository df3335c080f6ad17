import pytest

from midwatch.core.clock import Clock
from midwatch.core.errors import ConfigError
from tests.support.checks import Watched, codes
from tests.support.telegram import TOKEN, error


def watch(folder, clock, telegram, token=TOKEN):
    toml = f'kind = "telegram"\ntoken = "{token}"\napi_url = "{telegram.url}"'
    return Watched(folder, clock, toml)


@pytest.fixture
def counts(tmp_path, clock, telegram):
    watched = watch(tmp_path, clock, telegram)

    async def each_minute(*numbers, **more):
        found = []
        for number in numbers:
            clock.skip(60)
            telegram.webhook = {"url": "", "pending_update_count": number} | more
            found.append(await watched())
        return found

    return each_minute


async def test_a_deaf_bot_is_found_without_taking_its_updates(counts, telegram):
    results = await counts(0, 1, 1, 1, 2, 2, 2, 9, 8, 0)
    assert [codes(result) for result in results] == [[]] * 6 + [["backlog"]] * 3 + [[]]
    assert {call.method for call in telegram.calls} == {"getWebhookInfo"}


async def test_a_busy_bot_that_keeps_up_is_fine(counts):
    assert {result.verdict for result in await counts(*[40, 55, 48, 60, 3] * 4)} == {"ok"}


async def test_a_bot_that_falls_behind_is_found(counts):
    assert codes((await counts(200, 300, 280, 400, 390, 500))[-1]) == ["backlog"]


async def test_time_in_which_nobody_looked_is_not_counted(counts, clock):
    await counts(1)
    clock.skip(3_600)
    assert (await counts(1))[0].verdict == "ok"


async def test_a_webhook_fails_only_while_its_error_holds_messages_back(counts, clock):
    hook = {"url": "https://example.org/hidden-path", "last_error_message": "Connection refused"}
    hook["last_error_date"] = clock.now_ms() // 1000
    failing, moving, empty = await counts(3, 2, 0, **hook)
    (found,) = failing.findings
    assert found.code == "webhook-failing" and "Connection refused" in found.evidence
    assert "hidden-path" not in repr(found)
    assert moving.verdict == empty.verdict == "ok"


async def test_one_look_at_a_backlog_is_unknown(tmp_path, real_telegram):
    real_telegram.webhook["pending_update_count"] = 7
    result = await watch(tmp_path, Clock(), real_telegram).once()
    assert (result.verdict, result.value) == ("unknown", 7)


async def test_a_refused_token_is_a_finding_and_is_not_shown(tmp_path, clock, telegram):
    watched = watch(tmp_path, clock, telegram, "77:revoked-token")
    result = await watched()
    assert codes(result) == ["token-refused"] and "revoked" not in repr(result)
    assert watched.check.footprint().bot == "77"
    with pytest.raises(ConfigError, match="BotFather"):
        watch(tmp_path, clock, telegram, "no-id")


async def test_no_count_is_unknown_and_never_zero(tmp_path, clock, telegram):
    watched = watch(tmp_path, clock, telegram)
    results = [await watched()]
    telegram.fault = lambda call: error(429, "Too Many Requests")
    results.append(await watched())
    await telegram.stop()
    results.append(await watched())
    assert [(result.verdict, result.value) for result in results] == [("unknown", None)] * 3
    assert TOKEN not in repr(results)
