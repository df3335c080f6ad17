"""`messages list|show|retry|cancel`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import App, Parameter, validators

from midwatch.cli.output import (
    DEFAULT_CONFIG,
    ConfigFile,
    Json,
    Repeated,
    local_time,
    print_json,
    print_table,
    say,
)
from midwatch.cli.reading import read
from midwatch.core import limits
from midwatch.core.errors import InvalidInput, MidwatchError
from midwatch.core.states import MessageState, named_states
from midwatch.core.types import FileInfo, Message

if TYPE_CHECKING:
    from midwatch.store.views import Story

_TABLE_ROWS = 50

States = Annotated[Repeated, Parameter(help="A state, or `open`. May be given more than once.")]
Every = Annotated[
    Literal["failed", "held"] | None,
    Parameter(name="--state", help="Every message in this state, in place of ids."),
]

app = App(name="messages", help="Find messages, read their stories, retry or cancel them.")


@app.command(name="list")
def list_(
    *,
    config: ConfigFile = DEFAULT_CONFIG,
    state: States = (),
    limit: Annotated[int | None, Parameter(validator=validators.Number(gt=0, lt=2**31))] = None,
    json: Json = False,
) -> None:
    """List messages, oldest first.

    Parameters
    ----------
    limit
        Only the latest so many. The table shows 50, and JSON all, unless this is given.

    Examples
    --------
    midwatch messages list --state failed --state held
    midwatch messages list --limit 10 --json
    """
    import asyncio

    found = asyncio.run(_list(config, named_states(state), limit or (0 if json else _TABLE_ROWS)))
    if json:
        print_json(found)
    elif not found:
        say("No such messages." if state else "No messages yet. Try `midwatch chat`.")
    else:
        print_table(
            ("ID", "RECEIVED", "STATE", "CONVERSATION", "TEXT"),
            (
                (m.id, local_time(m.received_at), m.state, m.conversation, m.text[:500])
                for m in found
            ),
        )
        if not limit and len(found) == _TABLE_ROWS:
            say(f"These are the latest {_TABLE_ROWS}; --limit shows more.")


async def _list(config: Path, states: Sequence[MessageState], limit: int) -> list[Message]:
    from midwatch.server.place import locate

    found: list[Message] = []
    async with locate(config).read() as reader:
        after = await reader.before_latest(states, limit) if limit else 0
        while page := await reader.page(states, after, limits.PAGE_ROWS):
            found += page
            after = page[-1].seq
            if len(page) < limits.PAGE_ROWS:
                break
    return found[-limit:]


@app.command
def show(id: str, /, *, config: ConfigFile = DEFAULT_CONFIG, json: Json = False) -> None:
    """Tell one message's whole story: what came in, each turn and send, and what went out.

    Parameters
    ----------
    id
        As `messages list` shows it.

    Examples
    --------
    midwatch messages show ID
    """
    story = read(config, lambda reader: reader.story(id.strip()))
    (print_json if json else _render)(story)


def _render(story: "Story") -> None:
    sender = f" from {story.sender}" if story.sender else ""
    say(f"{story.id}: {story.state}" + (f" ({story.reason})" if story.reason else ""))
    kind = "Posted" if story.origin == "post" else "Received"
    say(f"{kind} {local_time(story.received_at)} in {story.conversation}{sender}:")
    for text in filter(None, (story.text, *map(_file, story.attachments))):
        say(_indented(text))
    if story.merged_into:
        say(f"Answered together with {story.merged_into}.")
    for label, parts in (("Reply", story.replies), ("Notice", story.notices)):
        for part in parts:
            outcome = f"receipt {part.receipt}" if part.receipt else part.error
            say(f"{label}: {part.state}" + (f" ({outcome})" if outcome else ""))
            say(_indented(_file(part.attachment) if part.attachment else part.text))
    say("Journal:" if story.journal else "Its journal entries are past retention.")
    for step in story.journal:
        facts = (f"{k} {step.detail[k]}" for k in ("attempt", "receipt", "by") if k in step.detail)
        remark = ", ".join((*facts, *([" ".join(step.note.split())] if step.note else [])))
        say(f"  {local_time(step.at)}  {step.event:18}  {remark}".rstrip())
    if story.state in ("failed", "held"):
        say(f"Next: midwatch messages retry {story.id}, or cancel to dismiss it.")


def _file(file: FileInfo) -> str:
    size = "not fetched" if file.size is None else f"{file.size:,} bytes"
    return f"[file {file.id}: {file.name}, {file.media_type}, {size}]"


def _indented(text: str) -> str:
    return "\n".join(f"  | {line}" for line in text.splitlines())


@app.command
def retry(
    *ids: str, config: ConfigFile = DEFAULT_CONFIG, every: Every = None, json: Json = False
) -> int:
    """Reopen failed or held messages. A stored reply is sent again, with no new turn.

    Parameters
    ----------
    ids
        As `messages list` shows them.

    Examples
    --------
    midwatch messages retry ID
    midwatch messages retry --state failed
    """
    return _change("retry", ids, every, config, json)


@app.command
def cancel(
    *ids: str, config: ConfigFile = DEFAULT_CONFIG, every: Every = None, json: Json = False
) -> int:
    """Stop open messages, or dismiss dead letters.

    Parameters
    ----------
    ids
        As `messages list` shows them.

    Examples
    --------
    midwatch messages cancel ID
    """
    return _change("cancel", ids, every, config, json)


def _change(
    action: Literal["retry", "cancel"], ids: Sequence[str], every: Every, config: Path, json: bool
) -> int:
    import asyncio

    from midwatch.server.control import change

    if bool(ids) == bool(every):
        raise InvalidInput(f"give the ids of the messages to {action}, or --state failed|held")
    if every:
        ids = [message.id for message in asyncio.run(_list(config, [every], 0))]
    running, results = asyncio.run(change(config, action, ids))
    errors = [result for result in results if isinstance(result, MidwatchError)]
    if len(results) == 1 and errors:
        raise errors[0]
    rows = [
        {"id": message, "error": str(result)}
        if isinstance(result, MidwatchError)
        else {"id": message, "state": result.state}
        for message, result in zip(ids, results, strict=True)
    ]
    if json:
        print_json(rows)
    else:
        say("\n".join(": ".join(row.values()) for row in rows) or f"No message is {every}.")
        if action == "retry" and rows and not running:
            say("The gateway is not running; this goes on when it starts.")
    return max((error.exit_code for error in errors), default=0)
