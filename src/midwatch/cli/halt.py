"""`halt` and `resume`. They need neither a token nor a gateway that answers."""

from pathlib import Path

from midwatch.cli.output import DEFAULT_CONFIG, Blank, ConfigFile, Json, print_json, say
from midwatch.core import limits
from midwatch.core.clock import Clock
from midwatch.core.errors import NotFound
from midwatch.core.paths import is_dir


def halt(
    conversation: str | None = None,
    /,
    *,
    reason: Blank = "",
    config: ConfigFile = DEFAULT_CONFIG,
    json: Json = False,
) -> None:
    """Stop all turns and gated calls, or one conversation's, until `resume`. Messages wait.

    Parameters
    ----------
    conversation
        Only this one, such as telegram:12345.
    reason
        Shown in `status` while it lasts.

    Examples
    --------
    midwatch halt --reason runaway
    midwatch halt telegram:12345
    """
    limits.check_text("--reason", reason, limits.NOTICE_CHARS)
    _set(config, conversation, reason, json)


def resume(
    conversation: str | None = None, /, *, config: ConfigFile = DEFAULT_CONFIG, json: Json = False
) -> None:
    """Lift the halt of everything, or that of one conversation.

    Parameters
    ----------
    conversation
        The one that was halted by name.

    Examples
    --------
    midwatch resume
    """
    _set(config, conversation, None, json)


def _set(config: Path, conversation: str | None, reason: str | None, json: bool) -> None:
    from midwatch.server.place import locate
    from midwatch.store.halts import EVERYTHING, Halt

    if conversation is not None:
        limits.check_name("the conversation", conversation)
    place, name = locate(config), conversation or EVERYTHING
    if not (place.database or is_dir(place.state)):
        raise NotFound(f"no gateway has run in {place.state}")
    made = None if reason is None else Halt(name, Clock().now_ms(), reason)
    standing = list(place.store().set_halt(name, made).values())
    if json:
        print_json(standing)
    else:
        say("\n".join(f"Now {each}." for each in standing) or "Nothing is halted.")
