"""`export`."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from midwatch.cli.output import DEFAULT_CONFIG, ConfigFile, Json, print_json, say
from midwatch.core.errors import Conflict, InvalidInput, NotFound
from midwatch.core.files import replace_durably
from midwatch.core.paths import is_dir
from midwatch.upkeep.disk import shown


def export(
    *, config: ConfigFile = DEFAULT_CONFIG, to: Path | None = None, json: Json = False
) -> None:
    """Write a gateway's whole store as JSON Lines, even while it runs.

    Parameters
    ----------
    to
        A new file, which only you can read. By default it goes to standard output.

    Examples
    --------
    midwatch export --to store.jsonl
    """
    from midwatch.server.place import locate
    from midwatch.store import export as exporting

    if json and not to:
        raise InvalidInput("--json needs --to FILE: without that, the export itself is the output")
    place = locate(config)
    with _new_file(to.expanduser()) if to else _standard_output() as out:
        counts = exporting.export(place.store(), place.state, out)
    if to and json:
        print_json({"file": shown(to), "rows": counts})
    elif to:
        say(f"Wrote {sum(counts.values()):,} rows of {len(counts)} tables to {shown(to)}.")


@contextmanager
def _standard_output() -> Iterator[IO[bytes]]:
    """Through a file: a pager would keep our transaction open, until the gateway's WAL was full."""
    with tempfile.TemporaryFile() as spool:
        yield spool
        spool.seek(0)
        shutil.copyfileobj(spool, sys.stdout.buffer)


@contextmanager
def _new_file(path: Path) -> Iterator[IO[bytes]]:
    """It gets its name only once it is whole."""
    if os.path.lexists(path):
        raise Conflict(f"{shown(path)} exists, and is not overwritten. Name a new file")
    if not is_dir(path.parent):
        raise NotFound(f"there is no folder {shown(path.parent)}")
    descriptor, draft = tempfile.mkstemp(".partial", "midwatch-export-", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        replace_durably(Path(draft), path)
    finally:
        Path(draft).unlink(missing_ok=True)
