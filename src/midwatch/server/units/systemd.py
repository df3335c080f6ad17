"""Units for systemd. Each of its settings has quoting rules of its own."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from midwatch.server.units.job import RESTART_S, Job, search_path

SUFFIX = ".service"
COMMENT = "# {}\n"


def folder(*, system: bool) -> Path:
    if system:
        return Path("/etc/systemd/system")
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd/user"


def render(job: Job) -> str:
    lines = [
        "[Unit]",
        f"Description=Midwatch {job.process}",
        *(["Wants=network-online.target", "After=network-online.target"] if job.user else []),
        "# By default systemd gives up for good after five quick failures.",
        "StartLimitIntervalSec=0",
        "",
        "[Service]",
        "Type=exec",
        *([f"User={_literal(job.user)}"] if job.user else []),
        # The slash keeps a last space or backslash from being read as syntax.
        f"WorkingDirectory={_literal(str(job.config.parent).rstrip('/'))}/",
        f"Environment={_quoted('PATH=' + search_path())}",
        f"EnvironmentFile={_literal(_unglobbed(str(job.environment_file)))}",
        f"ExecStart={_command_line(job.command)}",
        *(["ExecReload=/bin/sh -c 'kill -HUP $$MAINPID'"] if job.process == "witness" else []),
        "Restart=always",
        f"RestartSec={RESTART_S}",
        "# Only the main process is asked to stop, so that its children can finish their work.",
        "KillMode=mixed",
        f"TimeoutStopSec={job.stop_s}",
        "OOMPolicy=continue",
        f"SyslogIdentifier={job.name}",
        "",
        "[Install]",
        f"WantedBy={'multi-user' if job.user else 'default'}.target",
    ]
    return "\n".join(lines) + "\n"


def commands(paths: Sequence[Path], *, system: bool) -> list[list[str]]:
    control = ["sudo", "systemctl"] if system else ["systemctl", "--user"]
    # One that is outside the manager's folder is linked into it by its path.
    names = [path.name if path.parent == folder(system=system) else str(path) for path in paths]
    # Without lingering, a user's units stop at logout and wait for a login after a reboot.
    linger = [] if system else [["loginctl", "enable-linger"]]
    return [*linger, [*control, "daemon-reload"], [*control, "enable", "--now", *names]]


def _literal(text: str) -> str:
    return text.replace("%", "%%")


def _unglobbed(path: str) -> str:
    return re.sub(r"[\\*?\[]", r"\\\g<0>", path)


def _quoted(word: str) -> str:
    return '"' + _literal(word).replace("\\", "\\\\").replace('"', '\\"') + '"'


def _command_line(words: Sequence[str]) -> str:
    # In a program's path systemd refuses quotes and backslashes, and does not undo $$.
    if re.search(r"""["'\\$]""", words[0]):
        words = ("/bin/sh", "-c", 'exec "$0" "$@"', *words)
    plain = re.compile(r"[\w./-]+", re.ASCII)
    return " ".join(w if plain.fullmatch(w) else _quoted(w).replace("$", "$$") for w in words)
