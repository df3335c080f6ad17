"""The `midwatch` command. It parses, calls and renders; heavy imports wait until needed."""

import errno
import os
import pkgutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import TYPE_CHECKING, NoReturn

from midwatch.cli.commands import COMMANDS, EXIT_CODES, PROMISE, overview
from midwatch.core.errors import Busy, InvalidInput, MidwatchError
from midwatch.core.secrets import redact

if TYPE_CHECKING:
    from cyclopts import App

_BAD_PATH = (errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.ELOOP)
# For these mistakes in a path, pathlib raises a plain RuntimeError.
_PATHLIBS = ("Could not determine home directory", "Symlink loop")
_INTERRUPTED = 130


def application(words: Sequence[str]) -> "App":
    """With only the command that `words` name, if they name one: each takes time to load."""
    from cyclopts import App, Parameter

    from midwatch.cli.helping import add_examples

    app = App(
        name="midwatch",
        help=PROMISE,
        help_epilogue=EXIT_CODES,
        help_format="plaintext",
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for name in COMMANDS.keys() & words[:1] or COMMANDS:
        app.command(pkgutil.resolve_name(f"midwatch.cli.{COMMANDS[name]}"))
    add_examples(app)
    return app


def main() -> NoReturn:
    # In this order, so that each gets its own descriptor, which a store's file must not.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed by whoever started us
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115
            os.set_inheritable(getattr(sys, name).fileno(), True)
        if reconfigure := getattr(getattr(sys, name), "reconfigure", None):
            reconfigure(errors="backslashreplace")  # a terminal that is not UTF-8
    words = sys.argv[1:]
    try:
        sys.exit(_show_overview() if words in ([], ["--help"], ["-h"]) else run(words))
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)


def _show_overview() -> int:
    try:
        with suppress(BrokenPipeError), open(sys.stdout.fileno(), "w", closefd=False) as out:
            print(overview(), file=out)
    except OSError as error:
        return _fail((), str(error), 3)
    return 0


def run(words: Sequence[str]) -> int:
    """Gives the exit code."""
    from midwatch.cli.output import even_unheard

    code = 0  # of a listing that is cut short
    try:
        with even_unheard():
            code = _call(words)
    except Busy as error:
        code = _fail(words, str(error), error.exit_code, busy=True)
    except MidwatchError as error:
        code = _fail(words, str(error), error.exit_code)
    except OSError as error:
        said = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        code = _fail(words, said, 2 if error.errno in _BAD_PATH else 3)
    except RuntimeError as error:
        if not str(error).startswith(_PATHLIBS):
            raise
        code = _fail(words, f"a path cannot be used: {error}", InvalidInput.exit_code)
    return code


def _call(words: Sequence[str]) -> int:
    from cyclopts import CycloptsError

    from midwatch.cli.helping import explain

    app = application(words)
    chain, apps, rest = app.parse_commands(words)
    if chain and not rest and apps[-1].default_command is None:
        app.help_print(words)
        return InvalidInput.exit_code  # in a script, a bare `journal` must not pass for a check
    try:
        return app(words, exit_on_error=False, print_error=False) or 0
    except CycloptsError as error:
        raise InvalidInput(explain(error, app, words)) from None


def _fail(words: Sequence[str], message: str, code: int, **more: object) -> int:
    from midwatch.cli.output import discard_output, print_json, tell

    message = redact(message).encode(errors="backslashreplace").decode()
    tell(f"midwatch: {message}")
    try:
        if "--json" in takewhile("--".__ne__, words):
            print_json({"error": message, **more})
        sys.stdout.flush()
    except OSError:  # a full disk, which may be the very failure that was just told
        discard_output()
    return code
