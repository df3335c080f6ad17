"""The `midwatch` command. It parses, calls and renders; heavy imports wait until needed."""

import pkgutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

from midwatch.cli.commands import COMMANDS, EXIT_CODES, PROMISE, overview
from midwatch.core.errors import MidwatchError
from midwatch.core.logs import harmless
from midwatch.core.secrets import redact

if TYPE_CHECKING:
    from cyclopts import App


def application(words: Sequence[str]) -> "App":
    """With only the command that `words` name, if they name one: each takes time to load."""
    from cyclopts import App

    app = App(
        name="midwatch",
        help=PROMISE,
        help_epilogue=EXIT_CODES,
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for name in COMMANDS.keys() & words[:1] or COMMANDS:
        app.command(pkgutil.resolve_name(f"midwatch.cli.{COMMANDS[name]}"))
    return app


def main() -> NoReturn:
    if sys.argv[1:] in ([], ["--help"], ["-h"]):
        with suppress(BrokenPipeError), open(sys.stdout.fileno(), "w", closefd=False) as out:
            print(overview(), file=out)
        sys.exit(0)
    from cyclopts import CycloptsError

    from midwatch.cli.output import even_unheard, print_json

    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")  # a terminal that is not UTF-8
    code = 0  # of a listing that is cut short
    try:
        with even_unheard():
            code = application(sys.argv[1:])(exit_on_error=False) or 0
    except CycloptsError as error:  # already shown
        code = 2
        if "--json" in sys.argv:
            print_json({"error": redact(str(error))})
    except MidwatchError as error:
        code = _fail(str(error), error.exit_code)
    except OSError as error:
        code = _fail(str(error), 3)
    except KeyboardInterrupt:
        code = 130
    sys.exit(code)


def _fail(message: str, code: int) -> int:
    from midwatch.cli.output import print_json

    print(f"midwatch: {harmless(redact(message))}", file=sys.stderr)
    if "--json" in sys.argv:
        print_json({"error": redact(message)})
    return code
