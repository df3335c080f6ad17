"""Property lists for launchd."""

import os
import plistlib
from collections.abc import Sequence
from pathlib import Path

from midwatch.server.units.job import RESTART_S, Job, search_path

SUFFIX = ".plist"
COMMENT = "<!-- {} -->\n"
# launchd has no environment files. The paths are arguments, so the shell never parses them.
_WITH_ENVIRONMENT = ("/bin/sh", "-c", 'set -ae; . "$0"; exec "$@"')


def folder(*, system: bool) -> Path:
    return Path("/Library/LaunchDaemons") if system else Path.home() / "Library/LaunchAgents"


def render(job: Job) -> str:
    log = str(job.config.with_suffix(".log"))
    keys = {
        "Label": job.name,
        **({"UserName": job.user} if job.user else {}),
        "ProgramArguments": [*_WITH_ENVIRONMENT, str(job.environment_file), *job.command],
        "WorkingDirectory": str(job.config.parent),
        "EnvironmentVariables": {"PATH": search_path()},
        "RunAtLoad": True,
        "KeepAlive": True,
        "ThrottleInterval": RESTART_S,
        "ExitTimeOut": job.stop_s,
        "StandardOutPath": log,
        "StandardErrorPath": log,
    }
    return plistlib.dumps(keys, sort_keys=False).decode()


def commands(paths: Sequence[Path], *, system: bool) -> list[list[str]]:
    if system:
        return [["sudo", "launchctl", "bootstrap", "system", str(path)] for path in paths]
    return [["launchctl", "bootstrap", f"gui/{os.getuid()}", str(path)] for path in paths]
