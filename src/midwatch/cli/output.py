"""The flags that commands share, and how they print."""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Parameter

from midwatch.core.errors import InvalidInput
from midwatch.core.logs import harmless

CONFIG = Parameter(name=["--config", "-c"])
NO_DEFAULT = Parameter(show_default=False)  # for one that is empty or false
ConfigFile = Annotated[Path, CONFIG, Parameter(help="The gateway's config file.")]
WitnessFile = Annotated[Path, CONFIG, Parameter(help="The witness's config file.")]
MaybeConfig = Annotated[Path | None, CONFIG]
Flag = Annotated[bool, NO_DEFAULT]
Json = Annotated[Flag, Parameter(name="--json", help="Print one JSON value.")]
Repeated = Annotated[tuple[str, ...], NO_DEFAULT]
Blank = Annotated[str, NO_DEFAULT]
DEFAULT_CONFIG = Path("gateway.toml")
WITNESS_CONFIG = Path("witness.toml")
EXIT_CODES = {"ok": 0, "failing": 1, "unknown": 3}


@contextmanager
def even_unheard() -> Iterator[None]:
    """When the reader has gone, as `| head` does, the command must still end with its own code."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        discard_output()


def discard_output() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_json(value: object) -> None:
    try:
        data = msgspec.json.encode(value)
    except UnicodeEncodeError:  # a file's name that is not UTF-8 can only be written in escapes
        data = json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode()
    with even_unheard():
        sys.stdout.flush()
        sys.stdout.buffer.write(data + b"\n")


def say(text: str = "") -> None:
    with even_unheard():
        print(harmless(text))


def tell(text: str, end: str = "\n") -> None:
    """On standard error. A terminal that has gone must not stop a rollback or a repair."""
    with suppress(OSError):
        print(harmless(text), end=end, file=sys.stderr, flush=True)


def agrees(question: str) -> bool:
    try:
        return input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


def one_line(text: str) -> str:
    """Someone's message must not be able to pass for lines of a report."""
    return " ".join(text.split())


def seconds(flag: str, text: str, least: str = "1s") -> float:
    from midwatch.core.config import duration

    try:
        return duration(least)(text)
    except ValueError as error:
        raise InvalidInput(f"{flag} {error}") from None


def local_time(at: datetime) -> str:
    return f"{at.astimezone():%Y-%m-%d %H:%M:%S}"


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """One line for each row. Only the last column gives way, so ids can always be copied."""
    from rich.cells import cell_len, set_cell_size
    from rich.console import Console

    lines = [[harmless(one_line(cell)) for cell in row] for row in (headings, *rows)]
    widths = [max(cell_len(line[n]) for line in lines) for n in range(len(headings) - 1)]
    room = max(Console().width - sum(widths) - 2 * len(widths), 40)
    for *cells, last in lines:
        padded = (set_cell_size(cell, width) for cell, width in zip(cells, widths, strict=True))
        last = last if cell_len(last) <= room else set_cell_size(last, room - 3) + "..."
        say("  ".join((*padded, last)).rstrip())
