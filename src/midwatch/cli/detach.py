"""`init --for AGENT --undo`."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from midwatch.cli.output import print_json, say
from midwatch.cli.starter import command
from midwatch.server.attach import NAMES, Agent
from midwatch.server.attach.undo import Left, Undone, undo

_MOST_LISTED = 20
_RESTART = {
    "hermes": "Restart Hermes now: hermes gateway restart\n"
    "By itself, Hermes drops whatever is sent to it from the gateway's stop until it is back up.",
    "openclaw": "OpenClaw reloads its config by itself. Restart it if it does not, or if its .env "
    "changed: openclaw gateway restart",
}


def run(config: Path, agent: Agent, home: Path | None, *, json: bool) -> int:
    done = undo(config, agent, home)
    story = "\n".join(_story(done, config, agent))
    if json:
        verdict = "failing" if done.still_attached else "ok"
        print_json({"verdict": verdict, **msgspec.structs.asdict(done), "detail": story})
    else:
        say(story)
    return int(done.still_attached)


def _story(done: Undone, config: Path, agent: Agent) -> Iterator[str]:
    if done.gateway_running:
        yield (
            "Nothing was changed: the gateway is running. Stop it with Ctrl-C, SIGTERM or\n"
            "`systemctl --user disable --now midwatch-gateway`, and run this again. Leave\n"
            f"{NAMES[agent]} running: as the gateway stops, it hands over and sends what it holds."
        )
    elif done.stranded:
        yield "Nothing was changed: these are only in the gateway's store, and would be lost."
        yield from _listed(done.stranded, config)
        yield f"To get them through, with {NAMES[agent]} running: {command('gateway', config)}"
        yield f"One that is held first needs: {command('messages retry ID', config)}"
        yield f"To give one up: {command('messages cancel ID', config)}"
    elif done.error:
        yield f"Not put back: {done.error}. By hand:"
        yield from (f"  {line}" for line in done.by_hand)
    else:
        yield from _restored(done, config, agent)


def _restored(done: Undone, config: Path, agent: Agent) -> Iterator[str]:
    for each in done.restored:
        how = "as it was, byte for byte" if each.exactly else "without our lines; the rest is kept"
        yield f"{each.file} is {how}."
        yield from (f"  {key} was left alone: it has been changed since." for key in each.left)
    if done.still_attached:
        yield f"{NAMES[agent]}'s config still names the gateway, in a line that is not ours."
        yield f"Take it out by hand, or set it by the api_url or the upstream in {config}."
        return
    if not done.restored:
        yield f"{NAMES[agent]}'s config does not name the gateway: there was nothing to put back."
        return
    if done.unsettled:
        yield "These stay open in the gateway's store, and nothing will now follow them up:"
        yield from _listed(done.unsettled, config)
    yield _RESTART[agent]
    yield (
        "Nothing was deleted. Keep the gateway from starting again, since it would take the bot's\n"
        "messages, and remove its check from the witness's config."
    )


def _listed(messages: list[Left], config: Path) -> Iterator[str]:
    for each in messages[:_MOST_LISTED]:
        yield f"  {each.id}  {each.state:10}  {each.conversation}  {each.what}"
    if (more := len(messages) - _MOST_LISTED) > 0:
        yield f"  and {more:,} more: {command('messages list --state open', config)}"
