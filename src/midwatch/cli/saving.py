"""Reports that a command writes to files, as well as printing."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from midwatch.cli.output import tell
from midwatch.core.errors import InvalidInput
from midwatch.core.paths import is_dir

R = TypeVar("R")


def check_targets(targets: Iterable[Path | None], inputs: Iterable[Path | str | None]) -> None:
    """Before the work, which may be long."""
    taken = {path.resolve() for path in inputs if isinstance(path, Path)}
    for path in filter(None, targets):
        if is_dir(path) or not is_dir(path.absolute().parent):
            raise InvalidInput(f"{path} cannot be written: name a file in a folder that exists")
        if path.resolve() in taken:
            raise InvalidInput(f"{path} is named twice, and would be overwritten")
        taken.add(path.resolve())


def save(report: R, *forms: tuple[Path | None, Callable[[R], str]]) -> bool:
    """Whether every file that was asked for has been written."""
    is_saved = True
    for file, render in forms:
        try:
            if file:
                file.write_text(render(report), "utf-8", "replace")
        except OSError as error:
            tell(f"midwatch: {file} cannot be written: {error.strerror}")
            is_saved = False
    return is_saved
