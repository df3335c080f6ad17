import re

import pytest

from midwatch.console.witness import roles
from midwatch.console.witness.strips import strip
from midwatch.server.witness.config import Config
from midwatch.witness import history
from midwatch.witness.board import Span, Track
from tests.console.support import HOSTILE, WITNESS_PAGES
from tests.support.rig import READ, for_ever

CHECK = '[[checks]]\nname = "report"\nkind = "file"\npath = "report.txt"\nevery = "10s"\n'


@pytest.fixture
async def report(witness, visitor, pager, clock):
    (file := witness.folder / "report.txt").write_text("here")
    await witness.start(CHECK + pager.recipient())
    await clock.run(60)
    await visitor.log_in()
    return file


def pieces(seen):
    found = re.findall(r'<rect class="(\w+)" x="([\d.]+)%"', seen.html)
    return [kind for kind, _ in sorted(found, key=lambda piece: float(piece[1]))]


async def test_an_incident_is_shown_acknowledged_and_recalled(report, witness, visitor, clock):
    told = (await visitor.get()).text
    assert "OK. Its one check passes" in told and "not been measured" in told
    assert "never acknowledged" in told
    report.unlink()
    await clock.run(30)
    told = (await visitor.get()).text
    assert "Failing. Something is wrong with report" in told and "accepted a page for me" in told
    assert re.search(r"last measured time to notice was \d+ s", told)
    (incident,) = (await witness.status())["incidents"]
    seen = await visitor.press(f"incidents/{incident['id']}/ack")
    assert "Acknowledged by the operator, in the console" in seen.text and "Failing." in seen.text
    assert [each["state"] for each in (await witness.status())["incidents"]] == ["acknowledged"]
    report.write_text("back")
    await clock.run(30)
    told = (await visitor.get()).text
    assert "OK." in told and f"incident {incident['id']} recovered" in told


async def test_a_silence_stops_pages_and_not_the_verdict(report, visitor, pager, clock):
    seen = await visitor.press("silences", check="report", for_s="3600")
    assert "report is silenced until" in seen.text
    report.unlink()
    await clock.run(60)
    assert "Failing." in (await visitor.get()).text and pager.pages() == []
    await visitor.press("silences", check="report", for_s="0")
    await clock.run(5)
    assert len(pager.pages()) == 1
    assert (await visitor.press("silences", check="nothing", for_s="60")).status == 404


async def test_a_test_page_shows_when_its_recipient_last_acknowledged(
    report, visitor, pager, clock
):
    before = len(pager.got)
    await visitor.press("test-pages", recipient="me")
    await clock.until(lambda: len(pager.got) > before)
    await visitor.ask("POST", pager.got[-1].link)
    await clock.run(30)
    assert "Last acknowledged 30 s ago" in (await visitor.get()).text


async def test_a_read_only_login_cannot_acknowledge_or_silence(report, witness, visitor, clock):
    report.unlink()
    await clock.run(30)
    assert '<button class="primary">' not in (await visitor.log_in(READ)).html
    for path in ("incidents/1/ack", "silences", "test-pages"):
        assert (await visitor.press(path, check="report", for_s="60")).status == 403
    assert [each["state"] for each in (await witness.status())["incidents"]] == ["open"]


async def test_time_in_which_the_witness_was_down_is_a_gap(report, witness, visitor, clock):
    await witness.stop()
    await clock.run(600)
    await witness.start()
    await clock.run(60)
    report.unlink()
    await clock.run(60)
    await visitor.log_in()
    seen = await visitor.get("checks")
    assert pieces(seen) == ["gap", "ok", "gap", "ok", "failing"] and "evidence" in seen.text


async def test_the_gap_is_there_before_the_first_run_after_it(report, witness, visitor, clock):
    await witness.stop()
    await clock.run(600)
    await witness.start()
    await visitor.log_in()
    track = witness.witness.board.tracks["report"]
    del track.spans[1:]  # as while that run waits for its turn, or hangs
    assert pieces(await visitor.get("checks")) == ["gap", "ok", "gap"]


async def test_what_cannot_be_told_is_said_first_and_is_not_nothing_to_do(
    witness, visitor, pager, clock
):
    (witness.folder / "report.txt").write_text("here")
    await witness.start(CHECK + pager.recipient())
    await clock.run(5)
    track = witness.witness.board.tracks["report"]
    track.due_ms -= 3_600_000
    told = (await visitor.log_in()).text.partition("A low bar")[0]
    assert "cannot tell report It is overdue" in told and "nothing to do" not in told


def test_a_history_is_bounded_and_survives_a_step_back():
    track = Track("")
    for second in range(1_000):
        history.note(track, ("ok", "failing")[second % 2], second * 1000, second * 1000, 1)
    assert len(track.spans) == 200
    history.note(track, "unknown", 900_500, 900_500, 1)
    assert track.spans[-2:] == [Span(900_000, 900_500, "ok"), Span(900_500, 901_500, "unknown")]


def test_a_strip_hides_no_short_failure_and_claims_no_time_after_a_late_run():
    day = 86_400_000
    spans = [Span(0, 5_000, "ok"), Span(5_000, 6_000, "failing"), Span(6_000, day // 2, "ok")]
    drawn = strip(spans, day, day, is_current=False)
    assert [piece.kind for piece in drawn.pieces] == ["ok", "ok", "gap", "failing"]
    assert drawn.pieces[-1].width > 0.005
    assert drawn.words == "failing for 1 s, no record for 12 h, ok for 12 h"


async def test_the_map_marks_the_shared_lines(report, visitor):
    while "is looking at" in (seen := await visitor.get("roles")).text:
        pass
    assert "host ✕ shared" in seen.text and '<g class="shared">' in seen.html
    assert all(role in seen.text for role in ("produce", "record", "alert", "handle"))


@pytest.mark.parametrize(("unseen_s", "stays"), [(301, True), (3_600, False)])
async def test_a_map_that_is_being_read_stays_during_the_next_survey(
    report, witness, visitor, clock, monkeypatch, unseen_s, stays
):
    while "is looking at" in (await visitor.get("roles")).text:
        pass
    monkeypatch.setattr(Config, "roles", for_ever)
    clock.skip(unseen_s)
    assert ("host ✕ shared" in (await visitor.get("roles")).text) == stays


async def test_a_map_is_as_old_as_its_survey_however_late_it_is_read(
    report, visitor, clock, monkeypatch
):
    monkeypatch.setattr(roles, "_PATIENCE_S", 0)
    assert "is looking at" in (await visitor.get("roles")).text
    clock.skip(3 * 3_600)
    while "is looking at" in (seen := await visitor.get("roles")).text:
        pass
    assert "surveyed 3 h ago" in seen.text


async def test_what_cannot_be_told_is_counted_where_it_is_cut_short(witness, visitor, pager, clock):
    (witness.folder / "report.txt").write_text("here")
    checks = [CHECK.replace('"report"', f'"report-{number}"') for number in range(5)]
    await witness.start("".join(checks) + pager.recipient())
    await clock.run(15)
    for track in witness.witness.board.tracks.values():
        track.due_ms -= 3_600_000
    assert "And 2 more: see midwatch witness status" in (await visitor.log_in()).text


async def test_what_a_check_reads_is_text(witness, visitor, clock):
    ping = '[[checks]]\nname = "job"\nkind = "ping"\nkey = "0123456789abcdef"\nperiod = "1h"\n'
    await witness.start("trial = true\n" + ping)
    await witness.call("POST", "/ping/0123456789abcdef/fail", None, data=HOSTILE)
    await clock.run(30)
    assert "<script>alert(1)" in (await visitor.log_in()).text
    assert "Nobody." in (await visitor.get()).text
    for path in WITNESS_PAGES:
        seen = await visitor.get(path)
        assert seen.status == 200 and "<script>" not in seen.html and "<img" not in seen.html
