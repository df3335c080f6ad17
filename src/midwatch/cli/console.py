"""`console`: links that log in."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from midwatch.cli.output import (
    DEFAULT_CONFIG,
    WITNESS_CONFIG,
    Flag,
    Json,
    MaybeConfig,
    print_json,
    say,
    tell,
)
from midwatch.cli.starter import witness_beside
from midwatch.core.clock import Clock
from midwatch.core.errors import ConfigError, NotFound, Unavailable
from midwatch.core.paths import exists
from midwatch.core.secrets import recordable

if TYPE_CHECKING:
    from midwatch.console.passes import Role
    from midwatch.server.place import Home


def console(*, config: MaybeConfig = None, read_only: Flag = False, json: Json = False) -> int:
    """Print links that log in to the gateway's and the witness's pages. They last for an hour.

    Parameters
    ----------
    config
        A gateway's config, beside which its witness's is looked for; or a witness's.
    read_only
        Links with which nothing can be changed.

    Examples
    --------
    midwatch console
    midwatch console -c witness.toml --read-only
    """
    role: Role = "read" if read_only else "operator"
    links: dict[str, str | None] = {}
    faults: dict[str, ConfigError] = {}
    for process, locate in _homes(config, role).items():
        try:
            links[process] = link(locate(), role)
        except ConfigError as error:  # the other's link is still of use
            links[process], faults[process] = None, error
    if not any(links.values()):
        idle = f"the {' and the '.join(links)}: not running. Start with `midwatch up`"
        raise next(iter(faults.values()), Unavailable(idle))
    if json:
        print_json(links)
    else:
        for process, found in links.items():
            say(f"The {process}: {found or ('no link' if process in faults else 'not running')}")
    for fault in faults.values():
        tell(f"midwatch: {recordable(str(fault))}")
    return ConfigError.exit_code if faults else 0


def link(home: "Home", role: "Role" = "operator") -> str | None:
    from midwatch.console import passes

    if not (home.lock().is_held() and exists(home.address_file)):
        return None
    url = home.address_file.read_text("utf-8").strip()
    return passes.link(url, role, home.token(role), Clock().now_ms())


def _homes(config: Path | None, role: "Role") -> "dict[str, Callable[[], Home]]":
    from midwatch.server import place
    from midwatch.server.witness import config as witness

    if config is None and not exists(DEFAULT_CONFIG):
        if not exists(WITNESS_CONFIG):
            raise NotFound(
                f"there is no {DEFAULT_CONFIG} or {WITNESS_CONFIG} here. Name one with -c"
            )
        config = WITNESS_CONFIG
    if witness.is_its_config(config := config or DEFAULT_CONFIG):
        return {"witness": partial(witness.locate, config, role)}
    homes: dict[str, Callable[[], Home]] = {"gateway": partial(place.locate, config, role)}
    if exists(beside := witness_beside(config)):
        homes["witness"] = partial(witness.locate, beside, role)
    return homes
