"""Units that keep the gateway and the witness running. Neither knows of the other."""

import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct

from midwatch.core.errors import ConfigError
from midwatch.server.units import files, job, launchd, systemd


class Unit(Struct, frozen=True, kw_only=True):
    process: str
    path: str
    state: files.State
    environment_file: str
    variables: tuple[str, ...]
    unset: list[str]
    notes: list[str]


class Installed(Struct, frozen=True):
    units: list[Unit]
    commands: list[str]  # for a person to run


def install(
    configs: Sequence[Path],
    format: Literal["systemd", "launchd"],
    *,
    system: bool = False,
    name: str = "midwatch",
    to: Path | None = None,
) -> Installed:
    if os.name != "posix":
        raise ConfigError("units are for systemd and launchd, and this system has neither")
    manager = systemd if format == "systemd" else launchd
    jobs = [job.read(config, name, system=system) for config in configs]
    for key, fix in (("name", "run this once for each, with --name"), ("environment_file", "")):
        if len({getattr(each, key) for each in jobs}) < len(jobs):
            raise ConfigError(f"two of the configs would share one file: {fix or 'rename one'}")
    folder = to.resolve() if to else manager.folder(system=system)
    units = []
    for each in jobs:
        path = folder / (each.name + manager.SUFFIX)
        try:
            unset = files.prepare_environment(each)
            state = files.write_unit(path, manager.render(each), manager.COMMENT, each.config)
        except OSError as error:
            fix = "Run it with sudo, or name" if system else "Name"
            raise ConfigError(
                f"{error.filename or path}: {error.strerror}. {fix} another folder with --to."
            ) from None
        units.append(
            Unit(
                process=each.process,
                path=str(path),
                state=state,
                environment_file=str(each.environment_file),
                variables=each.variables,
                unset=unset,
                notes=list(_notes(each)),
            )
        )
    ours = [Path(unit.path) for unit in units if unit.state != "taken"]
    commands = manager.commands(ours, system=system) if ours else []
    return Installed(units, [shlex.join(command) for command in commands])


def _notes(each: job.Job) -> Iterator[str]:
    if not each.checked:
        yield f"{each.config.name} was not checked, since its variables are not set in this shell."
    if each.environment_file.stat().st_mode & 0o077:
        yield f"Other users can read {each.environment_file}. Use chmod 600 on it."
    if each.user == "root":
        yield f"It will run as root, who owns {each.config}. To avoid that, chown it and run again."
