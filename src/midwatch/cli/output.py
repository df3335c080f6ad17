"""The flags that commands share, and how they print."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Parameter

from midwatch.core.logs import harmless

ConfigFile = Annotated[Path, Parameter(name=["--config", "-c"], help="The gateway's config file.")]
Json = Annotated[bool, Parameter(name="--json", negative=(), help="Print one JSON value.")]
WitnessFile = Annotated[Path, Parameter(name=["--config", "-c"], help="The witness's config file.")]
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
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_json(value: object) -> None:
    with even_unheard():
        sys.stdout.flush()
        sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")


def say(text: str = "") -> None:
    with even_unheard():
        print(harmless(text))


def local_time(at: datetime) -> str:
    return f"{at.astimezone():%Y-%m-%d %H:%M:%S}"


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """One line for each row. Only the last column gives way, so ids can always be copied."""
    from rich.cells import cell_len, set_cell_size
    from rich.console import Console

    lines = [[harmless(" ".join(cell.split())) for cell in row] for row in (headings, *rows)]
    widths = [max(cell_len(line[n]) for line in lines) for n in range(len(headings) - 1)]
    room = max(Console().width - sum(widths) - 2 * len(widths), 40)
    for *cells, last in lines:
        padded = (set_cell_size(cell, width) for cell, width in zip(cells, widths, strict=True))
        last = last if cell_len(last) <= room else set_cell_size(last, room - 3) + "..."
        say("  ".join((*padded, last)).rstrip())
