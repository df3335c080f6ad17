"""With a model as the scribe. test_processes.py has the user's own function."""

import re

import pytest
from aiohttp import web

from midwatch.cli.memory import _doing
from midwatch.core.errors import ConfigError, TurnFailed
from midwatch.gateway import notes
from midwatch.store.background import views
from tests.background.support import attention, later, outage
from tests.support.rig import for_ever


@pytest.fixture
def start(rig, model):
    """Its model notes each word that begins with "fact"."""

    def note(request, body):
        said = body["messages"][-1]["content"].partition("<conversation>")[2]
        return "\n".join(f"+ {fact}" for fact in re.findall(r"fact\w+", said)) or "NO_REPLY"

    model.answer, rig.reply = note, lambda turn: "ok"
    table = f'[memory]\nurl = "{model.url}/v1"\nmodel = "m"\nquiet = "10s"\n'
    return lambda more="": rig.start(table + more)


async def kept(rig, conversation="c"):
    rules = rig.service._config.rules.memory
    return (await rig.store.read.view(lambda db: views.memories(db, rules, conversation)))[0]


async def test_nothing_is_spent_unless_it_is_configured(rig, clock, model):
    await rig.start(f'[agent]\nkind = "openai"\nurl = "{model.url}/v1"\nmodel = "m"')
    await rig.ask("fact1")
    await later(clock, 7_200)
    assert len(model.requests) == 1


async def test_notes_are_made_once_a_conversation_is_quiet_and_are_metered(
    rig, clock, model, start
):
    await start()
    for number in range(3):
        await rig.ask(f"fact{number}")
        await clock.run(8)
    assert model.requests == []
    await clock.run(60)
    assert (await kept(rig)).notes == "fact0\nfact1\nfact2" and len(model.requests) == 1
    assert (await rig.events()).count("call.open") == 1


async def test_notes_enter_the_prompt_only_where_the_history_is_cut(rig, clock, start):
    await start("[turns]\nhistory_chars = 1500")
    for number in range(14):
        await rig.ask(f"fact{number} " + "." * 30)
        await clock.run(15)
    prefixes = [(turn.notes, turn.history[0].text) for turn in rig.turns[1:]]
    assert 1 < len(set(prefixes)) == len({first for _, first in prefixes}) < 6
    last = rig.turns[-1]
    known = last.notes + " ".join(past.text for past in last.history)
    assert set(re.findall(r"fact\d+", known)) == {f"fact{number}" for number in range(13)}


async def test_notes_cross_into_another_conversation_only_where_shared(rig, clock, start):
    await start('shared.me = ["c", "phone"]')
    await rig.ask("fact1")
    await clock.run(15)
    await rig.ask("hello", "phone")
    await rig.ask("hello", "stranger")
    assert [turn.notes for turn in rig.turns] == ["", "fact1", ""]


async def test_case_40_an_error_moves_neither_notes_nor_cursor(rig, clock, model, start):
    await start()
    answers, note = iter([web.Response(status=500), "I made a note of that."]), model.answer
    model.answer = lambda *args: next(answers, None) or note(*args)
    await rig.ask("fact1")
    for requests in (1, 2):
        await clock.until(lambda requests=requests: len(model.requests) == requests)
        assert ((memory := await kept(rig)).read_chars, memory.version) == (0, 0)
    await clock.run(120)
    assert ((memory := await kept(rig)).notes, memory.read_chars) == ("fact1", memory.total_chars)
    assert len(model.requests) == 3 and "refused" in model.requests[2]["messages"][0]["content"]


async def test_case_25_a_killed_run_resumes_after_its_last_chunk(rig, clock, model, start):
    await start("chunk_chars = 100")
    note = model.answer
    model.answer = lambda *args: for_ever() if len(model.requests) == 3 else note(*args)
    for number in range(5):
        await rig.ask(f"fact{number} " + "." * 70)
    await clock.until(lambda: len(model.requests) == 3)
    assert 0 < (memory := await kept(rig)).read_chars < memory.total_chars
    assert (await rig.ask("still there?", "other")).state == "answered"
    await outage(rig, 1)
    await clock.run(30)
    assert (await kept(rig)).notes.split() == [f"fact{number}" for number in range(5)]
    assert sum("User: fact0" in r["messages"][0]["content"] for r in model.requests) == 1


async def test_case_25_a_chunk_that_never_finishes_is_parked_until_skipped(
    rig, clock, model, start
):
    await start('timeout = "5s"')
    note, model.answer = model.answer, for_ever
    await rig.ask("fact1")
    await clock.run(60)
    await rig.ask("hello")
    await later(clock, 86_400)
    assert len(model.requests) == 3 and await attention(rig) == ["dead-letters"]
    assert (
        await kept(rig)
    ).last_run.state == "failed" and "messages-failing" not in await rig.problems()
    model.answer = note
    assert (await rig.call("POST", "/v1/memory/skip", json={"conversation": "c"}))[0] == 200
    await rig.ask("fact2")
    await clock.run(20)
    assert (await kept(rig)).notes == "fact2" and await attention(rig) == []


async def test_a_day_s_budget_is_kept_and_the_rest_is_read_the_next_day(rig, clock, model, start):
    await start("chunk_chars = 100\nnotes_chars = 100\ndaily_tokens = 1300")
    for number in range(4):
        await rig.ask(f"fact{number} " + "." * 70)
    await clock.run(60)
    assert len(model.requests) == 2 and "memory.postponed" in await rig.events()
    await later(clock, 86_400, 20)
    assert (await kept(rig)).notes.split() == [f"fact{number}" for number in range(4)]


async def test_a_revert_is_a_new_version_that_the_next_turn_gets(rig, clock, start):
    await start()
    for number in range(2):
        await rig.ask(f"fact{number}")
        await clock.run(15)
    _, made = await rig.call("POST", "/v1/memory/revert", json={"conversation": "c"})
    await rig.ask("hello")
    assert made == {"version": 3} and rig.turns[-1].notes == "fact0"


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (" \n", "would be empty"),
        ("tea\nLyon\n" + "x" * 100, "characters of 100"),
        ("tea", "would be lost with no reason"),
        ("tea\n~~Lyon~~", "would be lost with no reason"),
        ("tea\nLyon\n~~Paris~~ moved", "no such note"),
    ],
)
def test_notes_that_fail_acceptance_are_refused_with_the_cause(written, cause):
    with pytest.raises(TurnFailed, match=cause):
        notes.accept("tea\nLyon", written, 100)


def test_a_note_is_dropped_with_its_reason():
    written = notes.with_changes("tea\nLyon", "Here you are:\n~~lyon.~~ moved\n+ Oslo")
    assert notes.accept("tea\nLyon", written, 100) == ("tea\nOslo", "dropped 'Lyon': moved")


async def test_a_memory_that_cannot_work_is_refused(rig):
    hermes = '[agent]\nkind = "hermes"\nurl = "http://127.0.0.1:1"\napi_key = "a-long-key-0123"\n'
    for toml, cause in [
        ("[memory]", "give `url` and `model`"),
        ('[memory]\nfunction = "a:b"\nmodel = "m"', "give either"),
        ('[memory]\nfunction = "a:b"\ndaily_tokens = 10', "Raise daily_tokens"),
        ('[memory]\nfunction = "a:b"\n[turns]\nhistory_chars = 0', "needs the history"),
        ('[memory]\nfunction = "a:b"\nshared = {a = ["x"], b = ["x"]}', "two of the"),
        ('[memory]\nfunction = "a:b"\n' + hermes, "its own history"),
        ('[memory]\nfunction = "absent:b"', "memory.function: .*absent"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            await rig.start(toml)


async def test_what_was_said_while_it_was_off_is_read_too(rig, clock, start):
    await start()
    await rig.ask("fact1")
    await outage(rig, 1, "")
    await rig.ask("fact2")
    await rig.crash()
    await start()
    await clock.run(20)
    assert (memory := await kept(rig)).notes == "fact1\nfact2"
    assert memory.read_chars == memory.total_chars and await attention(rig) == []


async def test_a_chunk_that_runs_out_of_time_is_halved(rig, clock, model, start):
    await start('timeout = "5s"\nchunk_chars = 500')
    note = model.answer
    model.answer = lambda r, body: for_ever() if str(body).count("User:") > 1 else note(r, body)
    for number in range(2):
        await rig.ask(f"fact{number}")
    await clock.run(40)
    assert (await kept(rig)).notes == "fact0\nfact1"


async def test_a_chunk_that_a_long_outage_cut_off_goes_on(rig, clock, model, start):
    await start()
    note, model.answer = model.answer, for_ever
    await rig.ask("fact1")
    await clock.until(lambda: model.requests)
    model.answer = note
    await outage(rig, 3 * 86_400)
    await clock.run(20)
    assert (await kept(rig)).notes == "fact1" and await attention(rig) == []


@pytest.mark.parametrize("action", ["retry", "cancel"])
async def test_retention_takes_a_history_that_it_spared_while_parked(
    rig, clock, model, start, action
):
    async def history_after_a_month():
        clock.skip(31 * 86_400)
        await rig.store.note("test.later", None)
        while await rig.store.prune(30 * 86_400):
            pass
        return await rig.store.read.view(lambda db: db.run("history_unread", **everything))

    everything = {"conversation": "c", "read_to": 0, "until": 10_000}
    await start()
    note, model.answer = model.answer, lambda *_: "I made a note of that."
    await rig.ask("fact1")
    await clock.run(30)
    assert await history_after_a_month()
    model.answer = note
    await getattr(rig.store, action)((await kept(rig)).last_run.id)
    await clock.run(5)
    assert (_doing(await kept(rig)) == "up to date") == (action == "retry")
    assert not await history_after_a_month()


def test_acceptance_takes_time_in_proportion_to_the_notes(monkeypatch):
    gist, calls = notes._gist, []
    monkeypatch.setattr(notes, "_gist", lambda line: calls.append(line) or gist(line))
    old = "\n".join(f"note {number}" for number in range(500))
    notes.accept(old, f"{old}\nanother", 50_000)
    assert len(calls) < 5 * 500


async def test_a_model_that_is_down_parks_nothing_and_spends_nothing(rig, clock, model, start):
    await start("chunk_chars = 300\nnotes_chars = 100\ndaily_tokens = 1100")
    await model.stop()
    await rig.ask("fact1")
    await clock.run(40)
    await model.start()
    await clock.run(20)
    assert (await kept(rig)).notes == "fact1" and await attention(rig) == []
