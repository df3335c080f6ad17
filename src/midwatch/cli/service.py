"""`service`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from midwatch.cli.output import CONFIG, DEFAULT_CONFIG, WITNESS_CONFIG, Flag, Json, print_json, say
from midwatch.core.errors import ConfigError
from midwatch.core.paths import exists

_SAID = {
    "written": "Wrote {}.",
    "updated": "Updated {}. It takes effect at the next restart.",
    "unchanged": "{} is up to date.",
    "edited": "Left {} alone: it is not as this command wrote it. Remove it to get a new one.",
    "taken": "Left {} alone: it runs another config. Remove it, or give another --name.",
}


def service(
    *,
    config: Annotated[list[Path] | None, CONFIG] = None,
    format: Literal["systemd", "launchd"] | None = None,
    system: Flag = False,
    name: str = "midwatch",
    to: Path | None = None,
    json: Json = False,
) -> int:
    """Write a unit for the gateway and another for the witness. Nothing is started.

    Parameters
    ----------
    config
        A gateway's or a witness's config; give it twice for both.
        Without it, whichever of gateway.toml and witness.toml are here.
    format
        launchd on macOS, and systemd elsewhere.
    system
        For the whole machine, and not one user. Each runs as the owner of its config.
    name
        The start of each unit's name, for a second set-up on one machine.
    to
        A folder to write to, in place of the one that the service manager reads.

    Examples
    --------
    midwatch service
    midwatch service -c witness.toml --system
    """
    from midwatch.server import units

    if not (configs := config or [c for c in (DEFAULT_CONFIG, WITNESS_CONFIG) if exists(c)]):
        raise ConfigError(
            f"there is no {DEFAULT_CONFIG} or {WITNESS_CONFIG} here. Write them with "
            "`midwatch init`, or name one with -c."
        )
    format = format or ("launchd" if sys.platform == "darwin" else "systemd")
    done = units.install(configs, format, system=system, name=name, to=to)
    if json:
        print_json(done)
    else:
        for unit in done.units:
            say(_SAID[unit.state].format(unit.path))
            if unit.unset:
                say(f"  Set {', '.join(unit.unset)} in {unit.environment_file} first.")
            for note in unit.notes:
                say(f"  {note}")
        if done.commands:
            say("\nNothing has been started. To start now, and after every reboot:")
            say("\n".join(f"  {command}" for command in done.commands))
    return int(any(unit.state in ("edited", "taken") for unit in done.units))
