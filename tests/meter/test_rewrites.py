from contextlib import closing

import apsw
import pytest
from aiohttp import web

from tests.meter import fleet
from tests.meter import provider as fake
from tests.meter.support import (
    CHAT,
    GPT,
    MESSAGES,
    RESPONSES,
    SONNET,
    Talk,
    image,
    prose,
    result,
    tool,
)

APIS = pytest.mark.parametrize("api", [MESSAGES, CHAT, RESPONSES])


async def named(site):
    return [(miss.cause, miss.kind, miss.detail) for miss in await site.misses()]


async def conversations(site):
    return sorted(row.calls for row in (await site.report()).by_conversation)


@APIS
async def test_a_conversation_that_only_grows_has_no_rewrite(site, api):
    await Talk(site, api=api).turns(6)
    report = await site.report()
    assert (report.rewrites, report.rewrite_share) == ([], 0)
    assert report.cache_hit_rate > 0.7
    assert await conversations(site) == [6]


def _cut(talk):
    talk.messages[2]["content"][0]["content"] = "[truncated]"


def _middle(talk):
    talk.system[0] = talk.system[0][:3_000] + "12:01" + talk.system[0][3_000:]


CHANGES = {
    "model": (
        lambda talk: setattr(talk, "model", "claude-opus-4-5"),
        ("model", "model", "claude-sonnet-4-5 became claude-opus-4-5"),
    ),
    "tool added and removed": (
        lambda talk: talk.tools.__setitem__(1, tool("browse")),
        ("tools", "tool-set", "added browse; removed write"),
    ),
    "tools reordered": (
        lambda talk: talk.tools.reverse(),
        ("tools", "tool-order", "reordered search, read"),
    ),
    "tool edited": (
        lambda talk: talk.tools.__setitem__(1, tool("write", " Today is Friday.")),
        ("tools", "tool-edit", "edited write"),
    ),
    "timestamp first": (
        lambda talk: talk.system.__setitem__(0, "12:01 " + talk.system[0]),
        ("system", "system", "block 1 changed at its start, in the first 256 bytes"),
    ),
    "timestamp within": (_middle, ("system", "system", "block 1 changed just after byte 2,816")),
    "memory edited": (
        lambda talk: talk.system.__setitem__(1, talk.system[1] + " Likes tea."),
        ("system", "system", "block 2 changed at its end, after byte 2,048"),
    ),
    "tool_choice": (
        lambda talk: talk.options.update(tool_choice={"type": "any"}),
        ("messages", "parameter", "the parameter tool_choice"),
    ),
    "result cut": (_cut, ("messages", "result", "message 3: its tool result was shortened")),
    "image removed": (
        lambda talk: talk.messages[4]["content"].pop(0),
        ("messages", "image", "message 5: an image was removed"),
    ),
    "first edited": (
        lambda talk: talk.messages[0]["content"][0].update(text=prose("other", 150)),
        ("messages", "edit", "message 1: its text was edited"),
    ),
    "window slid": (
        lambda talk: talk.messages.__delitem__(slice(0, 2)),
        ("messages", "dropped", "message 1: its text was dropped"),
    ),
}


async def with_history(site, **options):
    talk = await Talk(site, **options).turns()
    await talk.add(None, result(1)).send()
    await talk.add(None, image(1)).send()
    return await talk.turns(2)


@pytest.mark.parametrize(
    ("change", "header"),
    [*((change, None) for change in CHANGES), ("tools reordered", "c"), ("window slid", "c")],
)
async def test_the_first_thing_that_changed_is_named(site, change, header):
    """Field case 36."""
    talk = await with_history(site, named=header)
    make, expected = CHANGES[change]
    make(talk)
    await talk.turns(2)
    assert await named(site) == [expected]
    assert await conversations(site) == [7]


async def test_of_two_changes_the_earlier_in_the_cache_is_named(site):
    talk = await with_history(site)
    for change in ("result cut", "memory edited", "tool edited"):
        CHANGES[change][0](talk)
    await talk.turns()
    assert await named(site) == [CHANGES["tool edited"][1]]


async def test_a_rewrite_is_priced_against_a_cache_read(site, provider):
    talk = await Talk(site).turns(3)
    CHANGES["tool edited"][0](talk)
    await talk.turns()
    before = provider.billed[-2]
    held = before["cache_read_input_tokens"] + before["cache_creation_input_tokens"]
    report = await site.report()
    (rewrite,) = report.rewrites
    assert (rewrite.cause, rewrite.count, rewrite.tokens) == ("tools", 1, held)
    assert rewrite.usd == pytest.approx(held * (3.75 - 0.3) / 1e6)
    assert report.rewrite_share == held / report.cache_write_tokens
    assert report.causes[0].advice.startswith("Keep what varies out of tools")


async def test_a_block_that_trails_each_call_is_named_each_time(site):
    talk = Talk(site)
    for number in range(4):
        talk.add().messages[-1]["content"].append({"type": "text", "text": f"Step {number}."})
        await talk.send()
        talk.messages[-1]["content"].pop()
    assert [kind for _, kind, _ in await named(site)] == ["trailing"] * 3
    assert await conversations(site) == [4]


async def test_trimming_that_a_restart_forgets_is_named_after_it(site):
    talk = await with_history(site)
    whole = talk.messages[2]["content"][0]["content"]
    _cut(talk)
    await talk.turns(12)
    await site.restart()
    talk.messages[2]["content"][0]["content"] = whole
    await talk.turns()
    assert [detail for _, _, detail in await named(site)] == [
        "message 3: its tool result was shortened",
        "message 3: its tool result was edited",
    ]


@APIS
async def test_the_same_prefix_after_its_lifetime_has_expired(site, clock, api):
    talk = await Talk(site, api=api).turns(2)
    clock.skip(290)
    await talk.turns()
    assert await named(site) == []
    clock.skip(310)
    await talk.turns()
    assert [(cause, kind) for cause, kind, _ in await named(site)] == [("expired", "expired")]


async def test_a_lifetime_of_an_hour_is_heeded(site, clock, provider):
    talk = Talk(site)
    talk.marker = {"type": "ephemeral", "ttl": "1h"}
    await talk.turns(2)
    clock.skip(1_800)
    provider.forget()
    await talk.turns()
    assert [(cause, kind) for cause, kind, _ in await named(site)] == [("expired", "evicted")]


async def test_a_marker_that_is_removed_or_too_far_on_is_no_rewrite(site):
    talk = await Talk(site).turns(3)
    await talk.add(None, *(result(number, 20) for number in range(25))).send()
    talk.marker = None
    await talk.turns()
    report = await site.report()
    assert report.rewrites == []
    assert [detail for _, _, detail in await named(site)] == [
        "no marker within 20 blocks of the last",
        "the last cache marker was moved back, or removed",
    ]


@APIS
async def test_forks_interleaving_and_a_shared_opening_are_no_rewrites(site, api):
    first, second = Talk(site, "first", api=api), Talk(site, "second", api=api)
    for talk in (first, second):
        await talk.add("hello").send()
    for _ in range(4):
        await first.turns()
        await second.turns()
    fork = await first.fork(3, "fork").turns(2)
    await first.turns()
    await fork.turns()
    await Talk(site, "third", api=api).add("hello").send()
    assert await named(site) == []
    assert len(await conversations(site)) == 3


async def test_a_side_call_under_the_same_header_is_no_rewrite(site):
    talk, title = await Talk(site, named="c").turns(2), Talk(site, "title", named="c")
    title.tools, title.system = [], [prose("Write a title", 1_500)]
    await title.turns()
    await talk.turns()
    assert await named(site) == []


async def test_a_sub_agent_or_a_title_for_the_same_words_is_no_rewrite(site):
    for name, tools in (("sub-agent", [tool("read")]), ("title", [])):
        talk, side = await Talk(site, name, name).turns(), Talk(site, "task", name)
        side.tools, side.system = tools, [prose(name, 1_500)]
        side.messages = side.add().messages if tools else talk.messages
        await side.send()
    assert await named(site) == []


@pytest.mark.parametrize("model", [SONNET, "an-alias"])
async def test_what_follows_the_last_marker_was_never_cached_and_is_no_rewrite(site, model):
    talk = Talk(site)
    talk.marker, talk.model = None, model
    await talk.turns(4)
    assert await named(site) == []
    CHANGES["tool edited"][0](talk)
    await talk.turns()
    assert (await site.report()).rewrite_share == pytest.approx(0.5, abs=0.01)


async def test_without_a_marker_nothing_is_cached_and_so_nothing_is_rewritten(site, clock):
    for stamp in ("12:00", "12:01", "12:01"):
        await site.ask(conversation="c", system=f"{stamp} {prose('rules', 2_000)}")
        clock.skip(400)
    assert await named(site) == []


async def test_a_count_of_zero_that_is_left_out_hides_no_rewrite(site, provider):
    talk = await Talk(site, api=CHAT).turns(2)
    said = {"prompt_tokens": 4_000, "completion_tokens": 1, "prompt_tokens_details": None}
    provider.answer = lambda *_: web.json_response(fake.completion("Hi", said))
    CHANGES["timestamp first"][0](talk)
    await talk.turns(2)
    assert await named(site) == [CHANGES["timestamp first"][1]]


def _ending_in(*blocks):
    said = [("user", "Hello"), ("assistant", "Yes?"), ("user", list(blocks))]
    return {"messages": [{"role": role, "content": content} for role, content in said]}


PAIRS = {
    "a short system prompt": (None, {"system": "It is 12:00."}, {"system": "It is 12:01."}),
    "another system prompt": ("c", {"system": prose(1, 900)}, {"system": prose(2, 500)}),
    "the last result": (None, _ending_in(result(1)), _ending_in(result(1, 5))),
    "a trailing note": (None, _ending_in("Go on.", "Step 1"), _ending_in("Go on.", "Step 2")),
    "another question": (None, _ending_in("Why?"), _ending_in("How?")),
}


@pytest.mark.parametrize("pair", PAIRS)
async def test_the_same_call_again_but_for_one_thing_is_a_rewrite(site, provider, pair):
    usage = {"input_tokens": 3, "cache_creation_input_tokens": 2_000, "output_tokens": 1}
    provider.answer = lambda *_: web.json_response(fake.message("Hi", usage))
    header, *bodies = PAIRS[pair]
    for body in bodies:
        await site.ask(conversation=header, **body)
    report, causes = await site.report(), [] if pair == "another question" else list(bodies[0])
    assert [each.cause for each in report.rewrites] == causes
    assert report.rewrite_share == len(causes) / 2


async def test_a_bare_prompt_is_compared_and_an_embedding_is_not(site, provider):
    said = {"prompt_tokens": 900, "completion_tokens": 1, "cached_tokens": 1}
    provider.answer = lambda *_: web.json_response(fake.completion("Hi", said))
    for seed in range(2):
        await site.post("/v1/completions", {"prompt": prose(seed, 900)}, "c")
        await site.post("/v1/embeddings", {"input": [prose(seed, 900)]}, "c")
    assert [cause for cause, _, _ in await named(site)] == ["messages"]


async def test_a_failed_call_does_not_hide_the_rewrite_in_its_retry(site, provider):
    talk = await Talk(site).turns(3)
    CHANGES["timestamp first"][0](talk)
    provider.answer = lambda *_: web.Response(status=529)
    with pytest.raises(AssertionError):
        await talk.turns()
    provider.answer = None
    await talk.send()
    assert await named(site) == [CHANGES["timestamp first"][1]]


async def test_a_prefix_that_flips_among_a_few_values_is_noticed(site):
    talk = await Talk(site).turns(2)
    base = talk.system[1]
    for mood in ("calm", "terse", "calm", "terse"):
        talk.system[1] = f"{base} Be {mood}."
        await talk.turns()
    found = next(each for each in (await site.report()).causes if each.cause == "system")
    assert (found.count, found.flips_among) == (4, 3)


async def test_a_history_that_the_provider_holds_is_followed_by_its_id(site):
    body = {"model": GPT, "instructions": prose("rules", 2_000)}
    for number in range(4):
        body["instructions"] = "Late. " * (number == 3) + body["instructions"]
        _, said = await site.post(RESPONSES, body | {"input": prose(number, 200)})
        body["previous_response_id"] = said["id"]
    assert [cause for cause, _, _ in await named(site)] == ["system"]
    assert await conversations(site) == [4]


@pytest.mark.parametrize(
    ("calls", "rewrites"),
    [(300, 20), pytest.param(4_373, 254, marks=[pytest.mark.slow, pytest.mark.timeout(400)])],
)
async def test_in_a_fleet_every_planted_rewrite_is_attributed_and_no_other(site, calls, rewrites):
    planted = await fleet.run(site, calls, rewrites)
    assert (await site.report()).calls == calls
    assert sum(map(bool, planted)) == rewrites
    with closing(apsw.Connection(str(site.rig.folder / "gateway-state/midwatch.db"))) as db:
        joined = "model_calls c LEFT JOIN cache_misses m ON m.call = c.id AND m.cause <> 'new'"
        found = db.execute(f"SELECT cause, detail FROM {joined} ORDER BY c.id").fetchall()
    pairs = enumerate(zip(planted, found, strict=True))
    assert [(n, cause, said) for n, (cause, said) in pairs if said[0] != cause] == []
