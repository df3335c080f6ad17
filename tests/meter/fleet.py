"""Interleaved conversations with rewrites planted in them, and much that only looks like one."""

import random
from collections import Counter

from tests.meter.support import CHAT, MESSAGES, RESPONSES, Talk, image, prose, result, tool

_TURNS = 25
_AT_ONCE = 12
_OTHER = {"claude-sonnet-4-5": "claude-opus-4-5", "gpt-4o": "gpt-4.1"}


def _swap_model(talk, tag):
    talk.model = _OTHER[talk.model]


def _add_tool(talk, tag):
    talk.tools = [*talk.tools, tool(f"extra_{tag}")]


def _edit_tool(talk, tag):
    talk.tools = [tool(talk.tools[0]["name"], f" {tag}"), *talk.tools[1:]]


def _rotate_tools(talk, tag):
    talk.tools = [*talk.tools[1:], talk.tools[0]]


def _stamp(talk, tag):
    talk.system = [f"Now is {tag}. {prose('rules', 1_200)}", talk.system[1]]


def _remember(talk, tag):
    talk.system = [talk.system[0], f"{talk.system[1]} Also {tag}."]


def _shorten(talk, tag):
    blocks = talk.messages[2]["content"]
    blocks[0] = blocks[0] | {"content": f"{blocks[0]['content'][:-200]} [cut {tag}]"}


def _edit_first(talk, tag):
    talk.messages[0] = {"role": "user", "content": [{"type": "text", "text": prose(tag, 150)}]}


def _slide(talk, tag):
    del talk.messages[4:6]


PLANTS = {
    _swap_model: "model",
    _add_tool: "tools",
    _edit_tool: "tools",
    _rotate_tools: "tools",
    _stamp: "system",
    _remember: "system",
    _shorten: "messages",
    _edit_first: "messages",
    _slide: "messages",
}


async def run(site, calls, rewrites, seed=0):
    """Gives the planted cause, or None, of each call in order. No cache expires meanwhile."""
    dice, talks, planted, started = random.Random(seed), [], [], Counter()
    while len(planted) < calls:
        talks = [talk for talk in talks if len(talk.messages) < 2 * _TURNS]
        if len(talks) < _AT_ONCE:
            talks.append(_begin(site, dice, talks, number := len(planted)))
            talk = talks[-1]
            # Many open with the same word.
            talk.add("hello" if not talk.messages and number % 3 == 0 else None)
        else:
            talk = talks.pop(dice.randrange(4))
            talks.append(talk)
            number = len(planted)
            extra = (
                [result(number)] if len(talk.messages) == 1 else [image(number)] * (number % 9 == 0)
            )
            talk.add(dice.choice([None, None, None, "continue"]), *extra)
        cause, is_old = None, len(talk.messages) > 12 and started[talk.seed]
        if is_old and dice.random() < 3 * (rewrites - sum(map(bool, planted))) / (calls - number):
            plant = dice.choice([each for each in PLANTS if _applies(each, talk)])
            plant(talk, f"n{number}")
            cause = PLANTS[plant]
        started[talk.seed] += 1
        await talk.send()
        planted.append(cause)
        site.rig.clock.skip(0.5)
        if len(planted) == calls // 2:
            await site.restart()
    return planted


def _applies(plant, talk):
    """Going back to a model or an order that it has had would find that cache still warm."""
    if plant is _swap_model:
        return talk.model in _OTHER
    if plant is _rotate_tools:
        return talk.tools[0]["name"] == "read"
    return plant is not _shorten or len(talk.messages[2]["content"][0].get("content", "")) > 400


def _begin(site, dice, talks, number):
    ripe = [talk for talk in talks if len(talk.messages) > 8]
    if ripe and dice.random() < 0.2:
        source = dice.choice(ripe)
        fork = source.fork((len(source.messages) + 1) // 2 - dice.randrange(2), number)
        return fork if _was_sent_so(source) else Talk(site, number)
    api = dice.choice([MESSAGES, MESSAGES, CHAT, RESPONSES])
    return Talk(site, number, dice.choice([None, None, f"chat-{number}"]), api)


def _was_sent_so(talk):
    """A fork of a history that has been rewritten would repeat that rewrite."""
    fresh = Talk(None, api=talk.api)
    return len(talk.messages) <= 12 and (talk.tools, talk.system) == (fresh.tools, fresh.system)
