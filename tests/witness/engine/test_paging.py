"""From an incident to a person: routes, levels, reminders and acknowledgements."""

import sqlite3
from contextlib import closing

import pytest

from midwatch.witness.paging.pager import REPEAT_MARK
from tests.support.telegram import TOKEN, error
from tests.witness.engine.conftest import check, finding

HOUR = 3_600


async def failing(witness, pager, clock, sees, recipients=None):
    await witness.start(check() + (recipients or pager.recipient()))
    await clock.run(15)
    sees["job"] = [finding()]


async def test_a_recorder_that_stops_for_73_hours_pages_at_once_and_escalates(
    witness, pager, clock, tmp_path, coarse
):
    def record():
        with closing(sqlite3.connect(tmp_path / "audit.db")) as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS audit (written_at)")
            db.execute("INSERT INTO audit VALUES (?)", (clock.now_ms() // 1000,))

    record()
    await witness.start(
        '[[checks]]\nname = "audit"\nkind = "sql"\nevery = "5m"\ndatabase = "audit.db"\n'
        'query = "select max(written_at) from audit"\nfresh = "10m"\n'
        + pager.recipient("first")
        + pager.recipient("second", "level = 2")
        + pager.recipient("third", "level = 3")
    )
    for _ in range(6):
        await clock.run(300)
        record()
    stopped = clock.monotonic()
    await clock.run(73.6 * HOUR)
    minutes = {
        name: [round((page.at - stopped) / 60) for page in pager.pages(name)]
        for name in ("first", "second", "third")
    }
    reminders = [101, 341, 1_781, 3_221]
    assert minutes == {
        "first": [10, *reminders],
        "second": [26, *reminders],
        "third": [41, *reminders],
    }
    assert pager.titles("second")[0] == "Not acknowledged: audit (stale)"
    record()
    await clock.run(400)
    assert pager.titles().count("Recovered: audit (stale)") == 3


async def test_a_day_of_failures_with_the_main_route_down_and_a_restart_is_one_alert(
    witness, pager, clock, sees, coarse
):
    pager.down.add("me")
    recipient = pager.recipient(more=f'fallback = ["{pager.route("spare")}"]')
    await witness.start(check(more='every = "1m"') + recipient)
    await clock.run(90)
    sees["job"] = [finding()]
    await clock.run(12 * HOUR)
    await witness.crash()
    await witness.start()
    await clock.run(12 * HOUR)
    sees["job"] = []
    await clock.run(180)
    heads = [title.split(":")[0] for title in pager.titles("spare")]
    assert heads == ["Failing", "Still failing", "Still failing", "Recovered"]
    assert "me cannot be paged by route 1 (alertmanager+http" in pager.pages()[0].body
    assert pager.refused < 30


async def test_reminders_come_to_an_end(witness, pager, clock, sees, coarse, monkeypatch):
    for name in ("gaps", "witness"):
        monkeypatch.setattr(f"midwatch.witness.{name}.TICK_S", HOUR)
    sees["job"] = [finding()]
    await witness.start(check(more='every = "1h"') + pager.recipient())
    await clock.run(20 * 24 * HOUR)
    assert len(pager.pages()) == 8
    assert len(pager.got) - 8 == 3  # and a test page each week


async def test_a_page_outlasts_an_outage_and_a_restart_and_is_not_called_sent(
    witness, pager, clock, sees
):
    await failing(witness, pager, clock, sees)
    await pager.stop()
    await clock.run(120)
    status = await witness.status()
    assert (status["incidents"][0]["accepted"], status["recipients"][0]["waiting"]) == ({}, 1)
    await witness.crash()
    await witness.start()
    await pager.start()
    await clock.run(120)
    (page,) = pager.pages()
    assert REPEAT_MARK not in page.body


async def test_a_page_whose_answer_is_lost_comes_again_marked(witness, pager, clock, sees):
    await failing(witness, pager, clock, sees)
    pager.lose = 1
    await clock.run(30)
    assert [REPEAT_MARK in page.body for page in pager.pages()] == [False, True]


async def test_what_came_and_went_while_nobody_could_be_paged_is_one_summary(
    witness, pager, clock, sees
):
    await witness.start(check("a") + check("b") + pager.recipient())
    await clock.run(15)
    pager.down.add("me")
    sees["a"] = sees["b"] = [finding()]
    await clock.run(120)
    sees.clear()
    await clock.run(60)
    pager.down.clear()
    await clock.run(120)
    (page,) = pager.pages()
    assert page.title == "Recovered: a, b" and page.body.count("you were not told") == 2


async def test_a_level_that_cannot_be_reached_is_not_waited_for(witness, pager, clock, sees):
    pager.down.add("me")
    await failing(
        witness, pager, clock, sees, pager.recipient() + pager.recipient("boss", "level = 2")
    )
    await clock.until(lambda: pager.pages("boss"), within_s=90)


async def test_a_storm_of_failures_is_joined_into_few_pages_and_none_is_dropped(
    witness, pager, clock, sees
):
    names = [f"job{number}" for number in range(40)]
    await witness.start("".join(map(check, names)) + pager.recipient())
    for name in names:
        await clock.run(5)
        sees[name] = [finding()]
    await clock.run(200)
    told = {alert["labels"]["check"] for page in pager.pages() for alert in page.json["alerts"]}
    assert told == set(names) and len(pager.pages()) <= 22
    assert max(len(page.body) for page in pager.pages()) < 3_000


async def test_a_link_acknowledges_only_when_its_button_is_pressed(witness, pager, clock, sees):
    await failing(
        witness, pager, clock, sees, pager.recipient() + pager.recipient("boss", "level = 2")
    )
    (page,) = await clock.until(pager.pages)
    for method in ("HEAD", "GET"):
        status, html = await witness.call(method, page.link, token=None)
        assert status == 200
    assert "<form" in html
    forged = page.link[:-1] + ("0" if page.link[-1] != "0" else "1")
    assert (await witness.call("POST", forged, token=None))[0] == 404
    assert (await witness.status())["incidents"][0]["state"] == "open"
    assert "is acknowledged" in (await witness.call("POST", page.link, token=None))[1]
    await witness.crash()
    await witness.start()
    await clock.run(1_000)
    status = await witness.status()
    assert status["incidents"][0]["acknowledged_by"] == "me, by its link"
    assert len(pager.pages()) == 1 and status["recipients"][0]["acknowledged_at"]


async def test_an_old_link_does_not_acknowledge_newer_news(witness, pager, clock, sees):
    await failing(witness, pager, clock, sees)
    (page,) = await clock.until(pager.pages)
    sees["job"] = [finding(), finding(subject="<script>another</script>")]
    await clock.run(100)
    assert "newer page" in (await witness.call("POST", page.link, token=None))[1]
    assert (await witness.status())["incidents"][0]["state"] == "open"


async def test_each_route_gets_a_test_page_and_its_acknowledgement_is_kept(witness, pager, clock):
    await witness.start(check() + pager.recipient(more=f'fallback = "{pager.route("spare")}"'))
    await clock.run(5)
    assert [(p.path, p.title) for p in pager.got] == [("me", "Test page"), ("spare", "Test page")]
    assert (await witness.status())["recipients"][0]["acknowledged_at"] is None
    await witness.call("POST", pager.got[0].link, token=None)
    await witness.stop()
    await witness.start()
    await clock.run(60)
    assert len(pager.got) == 2 and (await witness.status())["recipients"][0]["acknowledged_at"]
    await witness.call("POST", "/v1/test-pages", json={})
    await clock.until(lambda: len(pager.got) == 4)


def own_bot(telegram):
    url = f"telegram://{TOKEN}/7?api_url={telegram.url}"
    return f'[[recipients]]\nname = "me"\nurl = "{url}"\n'


async def test_a_button_on_the_witnesses_own_bot_acknowledges_from_its_chat_only(
    witness, pager, clock, sees, telegram
):
    await failing(witness, pager, clock, sees, own_bot(telegram))
    await clock.until(lambda: len(telegram.sent) == 2)
    ((button,),) = telegram.sent[1].params["reply_markup"]["inline_keyboard"]
    assert len(button["callback_data"]) <= 64 and "parse_mode" not in telegram.sent[1].params
    for chat, state in ((8, "open"), (7, "acknowledged")):
        press = {"id": "p", "from": {"id": chat}, "data": button["callback_data"]}
        telegram.push_update(callback_query=press | {"message": telegram.message(chat=chat)})
        await clock.run(2)
        assert (await witness.status())["incidents"][0]["state"] == state
    (answer,) = telegram.tries("answerCallbackQuery")
    assert "is acknowledged" in answer.params["text"] and telegram.pending == []


async def test_the_witness_gives_way_to_another_program_on_its_bot_and_says_so(
    witness, clock, telegram
):
    telegram.fault = lambda call: call.method == "getUpdates" and error(409, "Conflict")
    await witness.start(check() + own_bot(telegram))
    await clock.run(90)
    polls = len(telegram.tries("getUpdates"))
    await clock.run(600)
    assert len(telegram.tries("getUpdates")) == polls and "bot-conflict" in telegram.texts()[-1]


@pytest.mark.parametrize("path", ["v2/enqueue", "api/v2/alerts"])
async def test_services_that_keep_incidents_get_one_key_from_start_to_end(
    witness, pager, clock, sees, path
):
    url = f"pagerduty+{pager.url.replace('//', '//routing-key@')}/{path}"
    url = pager.route(path) if "alerts" in path else url
    await failing(witness, pager, clock, sees, f'[[recipients]]\nname = "me"\nurl = "{url}"\n')
    await clock.run(30)
    sees.clear()
    await clock.run(30)
    _, begin, end = (page.json for page in pager.got)
    if "alerts" in path:
        assert begin[0]["labels"] == end[0]["labels"] and begin[0]["endsAt"] > end[0]["endsAt"]
    else:
        assert (begin["event_action"], begin["routing_key"]) == ("trigger", "routing-key")
        assert end == {k: begin[k] for k in ("routing_key", "dedup_key")} | {
            "event_action": "resolve"
        }
