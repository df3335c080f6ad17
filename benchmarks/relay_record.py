"""What the relay's own record says of a trial, beside what the chats show."""

import asyncio
import json
import subprocess
import sys
from collections import Counter

from midwatch.drill.history import ANSWER, QUESTION
from midwatch.drill.model import SMALL_TALK
from midwatch.drill.stage import Inconclusive, Stage
from midwatch.relay.settings import RelaySettings


async def updates(stage: Stage) -> dict[str, dict]:
    """By token."""
    config = stage.relay.home / "gateway.toml"
    command = [sys.executable, "-m", "midwatch", "messages", "list", "--json", "-c", config]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    if done.returncode:
        raise Inconclusive(f"the relay's record cannot be read: {done.stderr}")
    taken = (each for each in json.loads(done.stdout) if each["lane"] == "relay")
    return {token: each for each in taken for token in QUESTION.findall(each["text"])}


async def once_settled(stage: Stage) -> dict[str, dict]:
    """Or as they stand when the target's patience is over."""
    deadline_s = stage.history.now_s() + stage.target.patience_s
    while True:
        found = await updates(stage)
        moving = any(each["state"] in ("queued", "running") for each in found.values())
        if not moving or stage.history.now_s() > deadline_s:
            return found
        await asyncio.sleep(4)


def is_the_relays(text: str) -> bool:
    return text.startswith("No answer yet")


def agents_notices(stage: Stage) -> set[str]:
    """All that it said which did not come from the model."""
    texts = {said.text.replace("\\", "") for said in stage.history.said.values()}
    models = (SMALL_TALK, stage.model.lead[:5])
    return {
        text
        for text in texts
        if not (ANSWER.search(text) or is_the_relays(text) or any(each in text for each in models))
    }


async def review(stage: Stage, profile: str) -> None:
    """A notice that the profile does not list would be taken for an answer, and hide a loss."""
    found = await updates(stage)
    asks = [ask for ask in stage.history.asks.values() if ask.counted]
    states = Counter(found[a.token]["state"] if a.token in found else "missing" for a in asks)
    stage.note(f"The record: {', '.join(f'{n} {state}' for state, n in sorted(states.items()))}.")
    if states["missing"]:
        stage.faults.append("a message is missing from the relay's record")
    settings = RelaySettings(profile=profile)
    for text in sorted(agents_notices(stage)):
        if settings.is_notice(text):
            stage.note(f"A notice that the profile lists: {text[:60]!r}")
        else:
            stage.faults.append(f"the profile does not list {text[:120]!r}")
