"""The `midwatch` command. It parses, calls and renders; heavy imports wait until needed."""

import os
import sys
from typing import NoReturn

from cyclopts import App, CycloptsError

from midwatch.cli import (
    approvals,
    backup,
    chat,
    check,
    cost,
    decisions,
    doctor,
    drill,
    export,
    halt,
    init,
    journal,
    messages,
    policy,
    roles,
    running,
    scratch,
    service,
    status,
    upgrade,
    witness,
)
from midwatch.cli.output import print_json
from midwatch.core.errors import MidwatchError
from midwatch.core.logs import harmless
from midwatch.core.secrets import redact

app = App(
    name="midwatch",
    help="Nothing an always-on AI agent does fails silently.",
    help_epilogue="Exit codes: 0 fine, 1 found a failure, 2 bad usage or config, 3 could not tell.",
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
for command in (check.check, init.init, running.up, running.gateway, chat.chat, status.status):
    app.command(command)
app.command(messages.app)
app.command(journal.app)
app.command(cost.cost)
for command in (decisions.why, decisions.replay, decisions.resolve, halt.halt, halt.resume):
    app.command(command)
app.command(approvals.app)
app.command(policy.app)
app.command(policy.audit)
app.command(witness.app)
app.command(drill.app)
app.command(scratch.app)
app.command(backup.app)
app.command(backup.restore)
app.command(doctor.doctor)
app.command(export.export)
app.command(upgrade.upgrade)
app.command(upgrade.rollback)
app.command(roles.roles)
app.command(service.service)


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")  # a terminal that is not UTF-8
    try:
        code = app(exit_on_error=False) or 0
        sys.stdout.flush()
    except CycloptsError as error:  # already shown
        code = 2
        if "--json" in sys.argv:
            print_json({"error": redact(str(error))})
    except MidwatchError as error:
        code = _fail(str(error), error.exit_code)
    except BrokenPipeError:  # `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 0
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
