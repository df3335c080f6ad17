import pytest

from midwatch.witness.sources.openclaw import reading
from tests.support.openclaw import MAIN, Home, found, put

WEEK_S = 7 * 86_400
LONG = "many words " * 150


@pytest.fixture
def home(tmp_path, clock):
    home = Home(tmp_path, clock)
    home.exchange(1)
    yield home
    home.close()


async def both(home):
    """What the witness finds, which a check with no memory must find as well."""
    result, once = await home.watched(), await home.watched.once()
    assert found(result) == found(once)
    assert not result.doubts and not once.doubts
    return result


async def test_a_healthy_home_with_default_settings_gives_no_finding(home):
    home.exchange(2, LONG, LONG)
    home.queue(-100, "ignored in a group", "completed")
    home.queue(77, "from an unpaired sender", "completed")
    home.queue("3:control", "/status", "completed")
    for token in ("NO_REPLY", "no_reply.", LONG + "NO_REPLY"):
        home.ask(4)
        home.answer(token)
    home.write("user", "[OpenClaw heartbeat poll]")
    home.answer("HEARTBEAT_OK")
    home.ask(5, "a burst")
    home.exchange(5, "of two")
    home.ask(6)
    home.answer("A **queued** reply")
    home.cache(6, "A queued reply", bot=True)
    home.ask(-100, key="agent:main:telegram:group:-100")
    home.answer("a final text that stays private", "agent:main:telegram:group:-100")
    home.ask(7)
    home.lose("sent on the second try", state="delivered")
    await both(home)
    home.wait(86_400)
    assert (await both(home)).verdict == "ok"


async def test_a_turn_is_late_only_when_it_has_made_no_progress(home):
    home.ask(2, "where is my parcel?")
    home.queue(3, "waiting behind it", "claimed")
    for _ in range(3):
        home.wait(200)
        home.write("assistant", "", stopReason="toolUse")
        home.write("toolResult", "found")
        assert not (await both(home)).findings
    home.wait(301)
    result = await both(home)
    assert found(result) == [("unanswered", "telegram:2"), ("unanswered", "telegram:3")]
    assert "where is my parcel?" in result.findings[0].evidence


async def test_a_turn_that_a_restart_recovered_is_answered(home):
    home.ask(2)
    await home.watched()
    home.write("user", "[System] Your previous turn...", provenance={"kind": "internal_system"})
    home.cache(2, "I'm continuing your interrupted request", bot=True)
    home.answer("recovered")
    home.cache(2, "recovered", bot=True)
    home.wait(600)
    assert not (await both(home)).findings


@pytest.mark.parametrize(
    ("ending", "says"),
    [
        ({"status": "killed"}, "empty reply"),
        ({"status": "failed", "stopReason": "error", "errorMessage": "HTTP 500"}, "HTTP 500"),
    ],
)
async def test_a_failed_turn_is_found_soon_and_outlasts_other_chats_turns(home, ending, says):
    home.ask(2)
    home.answer("", **ending)
    home.cache(2, "Something went wrong", bot=True)
    home.wait(31)
    [first] = (await both(home)).findings
    assert says in first.evidence
    home.exchange(3)
    assert found(await both(home)) == [("unanswered", "telegram:2")]
    home.ask(2)
    home.answer("", **ending)
    home.wait(31)
    [second] = (await both(home)).findings
    assert second.occurrence != first.occurrence and "2 messages" in second.detail
    home.exchange(2)
    assert not (await both(home)).findings


async def test_asking_again_after_a_failure_is_no_recovery(home):
    home.ask(2)
    home.session("failed", lastRunError="billing", endedAt=home.now())
    home.wait(31)
    assert found(await home.watched()) == [("unanswered", "telegram:2")]
    home.ask(2)
    assert found(await home.watched()) == [("unanswered", "telegram:2")]
    home.cache(2, "an answer", bot=True, reply_id=home.answer())
    assert not (await home.watched()).findings


async def test_the_heartbeats_reply_is_not_an_answer(home):
    home.ask(2)
    home.write("user", "[OpenClaw heartbeat poll]", provenance={"kind": "internal_system"})
    home.answer("HEARTBEAT_OK")
    assert found(await both(home)) == [("unanswered", "telegram:2")]


async def test_a_turn_that_its_sender_stopped_needs_no_answer(home):
    home.ask(2)
    await home.watched()
    home.cache(2, "/stop", bot=False)
    home.session("killed")
    home.exchange(3)
    home.wait(600)
    assert not (await both(home)).findings


async def test_a_turn_that_was_stopped_on_another_channel_needs_no_answer(home):
    home.ask(2, channel="discord")
    home.session("killed")
    home.wait(600)
    assert not (await both(home)).findings


async def test_a_compressed_question_and_reply_are_traced_to_their_chat(home):
    home.ask(2, "first " + LONG)
    home.answer("stranded " + LONG)
    home.ask(3, "second " + LONG)
    home.exchange(4)
    home.wait(301)
    result = await both(home)
    assert found(result) == [("unanswered", "telegram:3"), ("undelivered", "telegram:2")]
    assert "stranded many words" in result.findings[1].evidence


async def test_a_message_whose_turn_keeps_failing_to_begin_is_found_soon(home):
    home.queue(2, "hello?", "pending", attempts=4, last_error="database disk image is malformed")
    home.queue(3, "hello?", "failed", failed_reason="retry-limit-exceeded")
    home.wait(31)
    assert found(await both(home)) == [("unanswered", "telegram:2"), ("unanswered", "telegram:3")]
    home.shared.execute("UPDATE channel_ingress_events SET status = 'completed'")
    assert not (await both(home)).findings


async def test_a_lost_reply_is_reported_until_it_arrives(home):
    home.ask(2)
    home.lose("Your order ships on Monday")
    [finding] = (await both(home)).findings
    assert (finding.code, finding.subject) == ("undelivered", "telegram:2")
    assert "Your order ships on Monday" in finding.evidence
    home.wait(120)
    home.exchange(2, text="about something else")
    home.session("done", pendingDeliveryNotice=None)
    home.wait(3_600)
    [still] = (await both(home)).findings
    assert "ships on Monday" in still.evidence and still.occurrence == finding.occurrence
    home.cache(2, "Your order ships on Monday", bot=True)
    assert not (await both(home)).findings
    assert not (await home.watched()).findings


async def test_a_receipt_outweighs_a_session_that_goes_on_saying_unknown(home):
    home.ask(2)
    home.lose("It got there after all")
    assert (await home.watched()).findings
    home.cache(2, "It got there after all", bot=True)
    for _ in range(3):
        home.wait(600)
        assert not (await both(home)).findings


async def test_every_lost_reply_is_found_though_the_session_keeps_only_the_last(home):
    for chat in (2, 3, 4, 3):
        home.ask(chat)
        home.lose(f"for {chat}")
    result = await both(home)
    assert found(result) == [("undelivered", f"telegram:{chat}") for chat in (2, 3, 4)]
    assert sum("2 replies" in finding.detail for finding in result.findings) == 1


async def test_a_loss_with_no_trace_left_is_reported_for_a_week(home):
    home.ask(2)
    home.lose("gone")
    home.fail_send("one of the agent's own")
    assert len((await home.watched()).findings) == 2
    home.exchange(3)
    home.session("done", pendingDeliveryNotice=None)
    home.wait(WEEK_S - 60)
    assert len((await home.watched()).findings) == 2
    home.wait(120)
    for _ in range(2):
        assert not (await home.watched()).findings


async def test_a_send_that_is_being_retried_has_time(home):
    home.ask(2)
    home.lose("slow", state="queued")
    home.wait(200)
    assert not (await both(home)).findings
    home.wait(101)
    assert found(await both(home)) == [("undelivered", "telegram:2")]
    home.agent.execute(
        "UPDATE session_nodes SET entry_json = replace(entry_json, 'queued', 'delivered')"
    )
    assert not (await both(home)).findings


async def test_delivery_is_not_covered_where_there_are_no_receipts(home):
    home.ask(2, channel="discord")
    home.answer()
    home.wait(3_600)
    result = await both(home)
    assert not result.findings and "not covered" in result.coverage["discord"]
    home.ask(2, channel="discord")
    home.lose("a failure that it recorded")
    assert found(await both(home)) == [("undelivered", "discord:2")]


@pytest.mark.parametrize("state", ["queued", "unknown"])
async def test_a_send_that_was_seen_in_flight_is_not_a_loss(home, state):
    home.ask(2, channel="discord")
    home.lose("on its way", state=state)
    home.shared.execute("UPDATE delivery_queue_entries SET status = 'pending'")
    assert not (await home.watched()).findings
    home.shared.execute("DELETE FROM delivery_queue_entries")
    home.session("done", pendingFinalDelivery=None, pendingDeliveryNotice=None)
    home.wait(3_600)
    assert not (await both(home)).findings


async def test_a_loss_that_only_the_session_recorded_outlasts_that_record(home):
    home.ask(2, channel="discord")
    home.lose("gone", state="failed")
    home.wait(31)
    assert found(await both(home)) == [("undelivered", "discord:2")]
    home.exchange(3)
    assert found(await home.watched()) == [("undelivered", "discord:2")]


async def test_a_receipt_that_has_left_the_cache_is_not_a_loss(home):
    home.wait(3_600)
    home.shared.execute("DELETE FROM plugin_state_entries")
    home.exchange(2)
    assert not (await both(home)).findings


async def test_rows_are_not_missed_when_their_rowids_are_reused(home):
    for _ in range(3):
        home.write("assistant", "a job's run", "agent:main:cron:digest")
    await home.watched()
    home.agent.execute("DELETE FROM transcript_events WHERE session_id LIKE '%cron%'")
    home.ask(2)
    home.wait(301)
    assert found(await both(home)) == [("unanswered", "telegram:2")]


async def test_a_poll_reads_only_new_rows(home):
    home.exchange(2)
    await home.watched()
    home.agent.execute("UPDATE transcript_events SET event_json = 'garbled'")
    home.exchange(3)
    assert (await home.watched()).verdict == "ok"
    assert (await home.watched.once()).verdict == "unknown"


async def test_a_check_of_a_long_history_says_what_it_left_out(home, monkeypatch):
    monkeypatch.setattr(reading, "_ONCE_S", 0)
    monkeypatch.setattr(reading, "SLICE_ROWS", 7)
    home.ask(2, key="agent:main:telegram:direct:2")
    for _ in range(20):
        home.exchange(3)
    home.wait(301)
    result = await home.watched.once()
    assert found(result) == [("unanswered", "telegram:2")]
    assert "latest 7 transcript rows" in result.doubts[0].detail


async def test_findings_are_bounded_and_hold_no_secret(home):
    for chat in range(100, 310):
        home.queue(chat, "my key is sk-0123456789abcdefghij", "failed")
    result = await both(home)
    assert len(result.findings) == 201 and "10 older" in result.findings[-1].detail
    assert "sk-0123" not in repr(result)


async def test_a_home_with_only_a_few_tables_and_columns_is_read(home):
    for db, kept in ((home.shared, "state_leases"), (home.agent, "transcript_events")):
        for (table,) in db.execute("SELECT name FROM sqlite_schema WHERE type='table'").fetchall():
            if table != kept:
                db.execute(f"DROP TABLE {table}")
    home.agent.execute("ALTER TABLE transcript_events DROP COLUMN navigation_json")
    origin = {"senderId": "2", "transport": {"channel": "telegram"}}
    event = {"type": "message", "message": {"role": "user", "content": "hi", "__openclaw": origin}}
    row = {"session_id": MAIN, "seq": 1, "created_at": home.now() - 600_000}
    put(home.agent, "transcript_events", event_json=event, **row)
    assert found(await both(home)) == [("unanswered", "telegram:2")]


@pytest.mark.parametrize(
    ("store", "change"),
    [
        ("agent", "ALTER TABLE transcript_events RENAME TO events"),
        ("agent", "ALTER TABLE transcript_events RENAME event_json TO body"),
        ("shared", "ALTER TABLE channel_ingress_events RENAME status TO state"),
        ("shared", "DROP TABLE cron_jobs; PRAGMA user_version = 19"),
    ],
)
async def test_a_layout_that_is_not_recognised_is_a_doubt(home, store, change):
    getattr(home, store).execute(change)
    result = await home.watched.once()
    assert result.verdict == "unknown" and "not recognised" in result.doubts[0].detail
