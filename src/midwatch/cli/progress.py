"""A progress bar on standard error, where that is a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from midwatch.upkeep.disk import Progress, quietly


@contextmanager
def progress_bar() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield quietly
        return
    from rich import progress as rich
    from rich.console import Console

    counts = rich.TextColumn("{task.completed:,.0f} files")
    columns = (rich.TextColumn("{task.description}", markup=False), rich.BarColumn(), counts)
    console = Console(stderr=True)
    with rich.Progress(
        *columns, console=console, transient=True, redirect_stdout=False, refresh_per_second=2
    ) as bar:
        task = bar.add_task("", total=None)

        def advance(what: str, files: int) -> None:
            if what != bar.tasks[0].description:
                bar.reset(task, description=what)
            bar.advance(task, files)

        yield advance
