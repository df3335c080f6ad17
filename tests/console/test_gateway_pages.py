import re

import pytest

from midwatch.console.gateway import approvals, messages, work
from midwatch.core.errors import StoreRefused
from midwatch.store import browsing
from midwatch.store.meter import views as metered
from tests.console.support import GATEWAY_PAGES, HOSTILE, Visitor, busy
from tests.gate import support as gating
from tests.gate.support import KEY
from tests.meter import support as metering
from tests.store.conftest import inbound
from tests.support.rig import OPERATOR, READ, for_ever, telegram_table
from tests.support.telegram import SENDS, error


@pytest.fixture
async def ids(rig, provider, visitor):
    ids = await busy(rig, provider)
    await visitor.log_in()
    return ids


@pytest.fixture
async def empty(rig, visitor):
    await rig.start("")
    await visitor.log_in()


async def test_every_empty_page_says_what_to_do_next(empty, visitor):
    for path in GATEWAY_PAGES:
        seen = await visitor.get(path)
        assert seen.status == 200 and "OK." in seen.text
        assert re.search(r"Add |Say something|Send a|Write some|nothing to do", seen.text), path


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
async def test_what_users_and_models_write_is_text_on_every_page(
    real_rig, provider, request, database
):
    url = database == "postgres" and request.getfixturevalue("postgres_server").new_database()
    ids = await busy(real_rig, provider, HOSTILE, f'database = "{url}"' if url else "")
    visitor, own = Visitor(real_rig), [f"messages/{ids[name]}" for name in ids if name != "effect"]
    async with visitor.http:
        await visitor.log_in()
        pages = [await visitor.get(path) for path in (*GATEWAY_PAGES, *own)]
        pages.append(await visitor.get("messages", q=HOSTILE))
        pages.append(await visitor.get("chat", conversation="support-17" + HOSTILE))
    for seen in pages:
        assert seen.status == 200 and "<script>alert(1)</script>" in seen.text
        assert "<script>" not in seen.html and "<img" not in seen.html and "{{7*7}}" in seen.html


async def test_the_account_adds_up_and_the_verdict_names_what_waits(ids, visitor):
    seen = await visitor.get()
    account = (
        "5 in = 1 answered + 1 silent + 0 merged + 0 rejected + 0 cancelled + 1 failed + 2 open"
    )
    assert account in seen.text
    assert "Failing. Work is moving, but some of it needs you" in seen.text
    assert "Needs you 3" in seen.text and "Approvals 1" in seen.text
    assert (await visitor.get("messages", state="open")).rows == [ids["running"], ids["held"]]


async def test_a_dead_letter_is_retried_from_where_it_is_shown(rig, ids, visitor):
    assert "the calendar answered 500" in (await visitor.get("attention")).text
    rig.reply = lambda turn: "booked"
    seen = await visitor.press(f"messages/{ids['failed']}/retry", back="attention")
    assert "is being tried again" in seen.text and "<h1>Needs you" in seen.html
    assert (await rig.outcome(ids["failed"])).state == "answered"
    again = await visitor.press(f"messages/{ids['failed']}/retry")
    assert again.status == 409 and "only failed and held" in again.text


async def test_an_unknown_send_is_shown_as_one_and_its_retry_is_marked(
    rig, visitor, telegram, clock
):
    telegram.fault = lambda call: error(500, "Oops") if call.method in SENDS else None
    await rig.start(telegram_table(telegram))
    await visitor.log_in()
    telegram.push("hello")
    (message,) = await rig.until_states("delivering")
    await clock.run(2)
    assert (await visitor.get("attention")).rows == [message.id]
    await rig.until_states("held", within_s=3_600)
    assert "The reply may have arrived" in (await visitor.get("attention")).text
    telegram.fault = lambda call: None
    await visitor.press(f"messages/{message.id}/retry")
    (message,) = await rig.until_states("answered")
    told = (await visitor.get(f"messages/{message.id}")).text
    assert "may or may not have arrived" in told and f"Receipt {message.replies[0].receipt}" in told
    assert len(rig.turns) == 1


async def test_a_timeline_has_its_model_calls_cost_and_decisions_in_order(
    rig, provider, visitor, ids
):
    told = (await visitor.get(f"messages/{ids['held']}")).text.partition("Timeline")[2]
    steps = ("Stored", "attempt 1", "allow by", "hold by large", "Held for a person")
    assert sorted(steps, key=told.index) == list(steps)
    assert "See the approval" in (await visitor.get(f"messages/{ids['held']}")).text


async def test_a_turn_s_model_calls_are_on_its_timeline(rig, model, visitor):
    await rig.start(f'[agent]\nkind = "openai"\nurl = "{model.url}/v1"\nmodel = "gpt-4o"')
    await visitor.log_in()
    message = await rig.ask("hello")
    await rig.parts.metered.meter.drain()
    told = (await visitor.get(f"messages/{message.id}")).text.partition("Timeline")[2]
    assert re.search(r"1 model call, at a cost of (\$0\.0|unknown)", told)
    assert told.index("attempt 1") < told.index("Model call to gpt-4o") < told.index("receipt")


async def test_an_approval_needs_its_approver_s_key_and_no_token(rig, ids, visitor):
    await visitor.log_in(READ)
    seen = await visitor.get("approvals")
    assert '"amount": 320' in seen.text
    path = re.search(r'action="\./(approvals/\w+)"', seen.html)[1]
    assert (await visitor.press(path, key=OPERATOR, answer="yes")).status == 403
    assert (await visitor.press(path, key=KEY)).status == 400
    assert (await rig.get(ids["held"])).state == "held"
    assert "refund is approved, by owner" in (await visitor.press(path, key=KEY, answer="yes")).text
    assert (await rig.outcome(ids["held"])).state == "answered"


async def test_an_approval_that_holds_no_message_needs_you_too(rig, visitor):
    await (await gating.Site(rig).start()).ask("refund", order="C-1", amount=320)
    await visitor.log_in()
    for path in ("", "attention"):
        seen = await visitor.get(path)
        assert seen.link("1 tool call") == "approvals" and "nothing to do" not in seen.text


async def test_a_call_whose_outcome_is_unknown_is_resolved(ids, visitor):
    assert "the connection was cut" in (await visitor.get("attention")).text
    seen = await visitor.press(f"decisions/{ids['effect']}/resolve", answer="yes", back="attention")
    assert "will not be run again" in seen.text and "the connection was cut" not in seen.text


async def test_a_schedule_can_be_run_and_its_result_is_in_the_chat(rig, ids, visitor):
    rig.reply = lambda turn: "No news today."
    run = re.search(r"as message (\w+)", (await visitor.press("schedules/run", name="digest")).text)
    await rig.outcome(run[1])
    assert "Last run: ✓ answered" in (await visitor.get("schedules")).text
    assert "No news today." in (await visitor.get("chat")).text


async def test_lanes_show_what_runs_and_what_waits(rig, visitor, clock, monkeypatch):
    rig.reply = for_ever
    await rig.start("lanes.chat = 1")
    await visitor.log_in()
    both = [await rig.submit("work", name) for name in "ab"]
    await clock.run(5)
    seen = await visitor.get("lanes")
    assert "chat 1 1 for up to 5 s 1 for up to 5 s" in seen.text and seen.rows == both
    assert "are shown" not in seen.text
    monkeypatch.setattr(work, "_PAGE", 1)
    assert "Only 1 are shown" in (await visitor.get("lanes")).text


async def test_spend_agrees_with_the_report_and_names_the_rewrite(rig, provider, ids, visitor):
    report, told = await metering.Site(rig, provider).report(), (await visitor.get("spend")).text
    assert f"${report.usd:.4f} since" in told
    (rewrite,) = report.rewrites
    assert f"system {rewrite.tokens:,} tokens in 1 call" in told
    assert told.count(f"{rewrite.tokens:,}") == 2


async def test_spend_says_how_many_rows_it_leaves_out(rig, provider, visitor):
    site = await metering.Site(rig, provider).start()
    for number in range(12):
        await metering.Talk(site, named=f"chat-{number}").turns(1)
    await site.report()
    await visitor.log_in()
    assert "And 2 more: see midwatch cost" in (await visitor.get("spend")).text


async def test_spend_that_has_no_price_is_not_shown_as_zero(rig, provider, visitor):
    site = await metering.Site(rig, provider).start()
    await site.ask(model="nobody-knows-me")
    await site.report()
    await visitor.log_in()
    told = (await visitor.get("spend")).text
    assert "An unknown sum since" in told and re.search(r"estimate\. \w+ \d+ unknown", told)


async def test_nor_is_it_on_a_day_before_the_latest_calls(
    rig, provider, visitor, clock, monkeypatch
):
    monkeypatch.setattr(metered, "_CHARTED_CALLS", 1)
    site = await metering.Site(rig, provider).start()
    for model in ("nobody-knows-me", metering.SONNET, metering.SONNET):
        clock.skip(86_400)
        await site.ask(model=model)
        await site.report()
    await visitor.log_in()
    told = (await visitor.get("spend")).text.partition("Cache rewrites")[0]
    assert "Over $" in told and told.endswith(" unknown ")


async def test_what_is_cut_short_says_so(rig, provider, ids, visitor, monkeypatch):
    monkeypatch.setattr(approvals, "_MOST", 1)
    assert "More are waiting" not in (await visitor.get("approvals")).text
    gate = gating.Site(rig)
    await gate.ask("refund", order="C-1", amount=320)
    await gate.report(await gate.ask("refund", order="C-2", amount=5), unknown="cut")
    assert "More are waiting" in (await visitor.get("approvals")).text
    assert "And 1 more" in (await visitor.get("attention")).text
    assert "nothing to do" not in (await visitor.get("attention", before=1)).text


async def test_search_finds_any_part_of_a_message_in_any_case(rig, visitor, empty):
    rig.reply = lambda turn: "Доставлено" if "Straße" in turn.text else "no"
    one = (await rig.ask("Hauptstraße 5, 100% Straße", "Orders", sender="sender-9")).id
    two = (await rig.ask("明日の配達 İzmir cafe\u0301 don\u2019t \uff21\uff17", "other")).id
    for asked, found in (
        ("STRASSE 5", [one]),
        ("доставлено", [one]),
        ("配達", [two]),
        ("izmir CAFÉ don't a7", [two]),
        ("orders sender-9", [one]),
        ("%", [one]),
        ("_", []),
        ("' OR 1=1 --", []),
        ("\0", []),
        (f" {two.upper()} ", [two]),
        ("", [two, one]),
    ):
        assert (await visitor.get("messages", q=asked)).rows == found, asked
    assert (await visitor.get("messages", conversation="other")).rows == [two]
    assert (await visitor.get("messages", conversation="other", state="failed")).rows == []
    for query, status in (
        ({"q": "x" * 257}, 413),
        ({"state": "lost"}, 400),
        ({"before": "x"}, 400),
    ):
        assert (await visitor.get("messages", **query)).status == status


@pytest.mark.parametrize("patience_s", [0, 60])
async def test_paging_through_a_search_gives_each_match_once(
    rig, visitor, empty, monkeypatch, patience_s
):
    monkeypatch.setattr(messages, "_SEARCH_S", patience_s)
    monkeypatch.setattr(browsing, "_STRETCH", 70)
    texts = ["needle" if n < 110 or n % 90 == 0 else "hay" for n in range(280)]
    stored = [each.id for each in await rig.store.accept([inbound(text) for text in texts])]
    for query, wanted in (("q=needle", ["needle"]), ("conversation=c", ["needle", "hay"])):
        found, path = [], f"messages?{query}"
        while path:
            seen = await visitor.get(path)
            assert "No stored message" not in seen.text
            assert (seen.link("Look from the newest") == f"messages?{query}") == ("before" in path)
            found, path = found + seen.rows, seen.link("Look before")
        assert found[::-1] == [m for m, text in zip(stored, texts, strict=True) if text in wanted]


async def test_the_chat_s_form_sent_twice_is_one_message(rig, visitor, empty):
    key = (await visitor.get("chat")).field("key")
    for _ in range(2):
        await visitor.press("chat", key=key, text="one\r\ntwo", back="chat")
    await rig.until_states("answered")
    assert "re: one\ntwo" in (await visitor.get("chat")).html


async def test_a_file_is_downloaded_and_never_shown(rig, ids, visitor):
    file = (await rig.get(ids["answered"])).replies[1].attachment
    seen = await visitor.get(f"files/{file.id}")
    assert seen.html == "%PDF" and seen.headers["Content-Disposition"].startswith("attachment")


async def test_a_store_that_cannot_be_read_is_not_shown_as_empty_or_well(
    rig, visitor, empty, monkeypatch
):
    assert (await visitor.get("messages/nothing")).status == 404

    def refuse(*_, **__):
        raise StoreRefused("the disk has gone")

    with monkeypatch.context() as patch:
        patch.setattr(rig.store.read._db, "run", refuse)
        seen = await visitor.get()
    assert seen.status == 503 and "Failing." in seen.text and "store-unreadable" in seen.text
