"""Reads a chat back. Its history holds no replies: only when each thread last had one."""

from collections.abc import AsyncIterator, Iterable

from midwatch.channels.slack.api import Call, Json, SlackError, pages
from midwatch.channels.slack.names import as_ts, micros

_PAGE = 300


def time_of(message: Json) -> int:
    return micros(message.get("ts"))


def top_level(call: Call, chat: str, after_us: int | None = None) -> AsyncIterator[list[Json]]:
    """Without `after_us`, the newest come first."""
    return _read(call, "conversations.history", chat, after_us)


async def replies(call: Call, chat: str, thread: str, after_us: int) -> list[Json]:
    """Slack adds the thread's first message, however old."""
    found = _read(call, "conversations.replies", chat, after_us, ts=thread)
    return [each async for page in found for each in page]


def _read(
    call: Call, method: str, chat: str, after_us: int | None, **more: str
) -> AsyncIterator[list[Json]]:
    window = {"oldest": as_ts(after_us) if after_us else None, "limit": _PAGE}
    return pages(
        call, method, "messages", channel=chat, include_all_metadata=True, **window, **more
    )


async def with_replies(
    call: Call, chat: str, tops: list[Json], after_us: int, other_threads: Iterable[str] = ()
) -> list[Json]:
    """What was written after `after_us`, among `tops` and in their threads, oldest first."""
    threads = [each["ts"] for each in tops if micros(each.get("latest_reply")) > after_us]
    shown = {str(each.get("ts")) for each in tops}
    found = list(tops)
    for thread in (*threads, *(each for each in other_threads if each not in shown)):
        try:
            found += await replies(call, chat, thread, after_us)
        except SlackError as error:
            if error.code != "thread_not_found":
                raise
    # A reply that was also sent to the channel is in both lists.
    new = {time_of(each): each for each in found if time_of(each) > after_us}
    return [new[at] for at in sorted(new)]
