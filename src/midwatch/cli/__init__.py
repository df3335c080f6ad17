"""The `midwatch` command. It parses, calls and renders; heavy imports wait until needed."""

import pkgutil
import sys
from collections.abc import Sequence
from typing import NoReturn

from cyclopts import App, CycloptsError

from midwatch.cli.output import even_unheard, print_json
from midwatch.core.errors import MidwatchError
from midwatch.core.logs import harmless
from midwatch.core.secrets import redact

_COMMANDS = {
    "check": "check:check",
    "init": "init:init",
    "up": "running:up",
    "gateway": "running:gateway",
    "chat": "chat:chat",
    "status": "status:status",
    "messages": "messages:app",
    "schedules": "schedules:app",
    "memory": "memory:app",
    "journal": "journal:app",
    "migrate": "migrate:migrate",
    "cost": "cost:cost",
    "why": "decisions:why",
    "replay": "decisions:replay",
    "resolve": "decisions:resolve",
    "halt": "halt:halt",
    "resume": "halt:resume",
    "approvals": "approvals:app",
    "policy": "policy:app",
    "audit": "policy:audit",
    "mcp": "mcp:mcp",
    "witness": "witness:app",
    "drill": "drill:app",
    "scratch": "scratch:app",
    "backup": "backup:app",
    "restore": "backup:restore",
    "doctor": "doctor:doctor",
    "export": "export:export",
    "upgrade": "upgrade:upgrade",
    "rollback": "upgrade:rollback",
    "roles": "roles:roles",
    "service": "service:service",
}


def application(words: Sequence[str]) -> App:
    """With only the command that `words` name, if they name one: each takes time to load."""
    app = App(
        name="midwatch",
        help="Nothing an always-on AI agent does fails silently.",
        help_epilogue="Exit codes: 0 fine, 1 found a failure, 2 bad usage or config, "
        "3 could not tell.",
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for name in _COMMANDS.keys() & words[:1] or _COMMANDS:
        app.command(pkgutil.resolve_name(f"midwatch.cli.{_COMMANDS[name]}"))
    return app


def main() -> NoReturn:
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
    print(f"midwatch: {harmless(redact(message))}", file=sys.stderr)
    if "--json" in sys.argv:
        print_json({"error": redact(message)})
    return code
