"""`console`: links that log in."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from midwatch.cli.output import DEFAULT_CONFIG, WITNESS_CONFIG, Json, print_json, say
from midwatch.cli.starter import witness_beside
from midwatch.core.clock import Clock
from midwatch.core.errors import NotFound, Unavailable

if TYPE_CHECKING:
    from midwatch.console.passes import Role
    from midwatch.server.place import Home


def console(
    *,
    config: Annotated[Path | None, Parameter(name=["--config", "-c"])] = None,
    read_only: Annotated[bool, Parameter(negative=())] = False,
    json: Json = False,
) -> None:
    """Print links that log in to the gateway's and the witness's pages. They last for an hour.

    Parameters
    ----------
    config
        A gateway's config, beside which its witness's is looked for; or a witness's.
    read_only
        Links with which nothing can be changed.
    """
    role: Role = "read" if read_only else "operator"
    links = {home.process: link(home, role) for home in _homes(config, role)}
    if not any(links.values()):
        raise Unavailable(f"the {' and the '.join(links)}: not running. Start with `midwatch up`")
    if json:
        print_json(links)
        return
    for process, found in links.items():
        say(f"The {process}: {found or 'not running'}")


def link(home: "Home", role: "Role" = "operator") -> str | None:
    from midwatch.console import passes

    if not (home.lock().is_held() and home.address_file.exists()):
        return None
    url = home.address_file.read_text("utf-8").strip()
    return passes.link(url, role, home.token(role), Clock().now_ms())


def _homes(config: Path | None, role: "Role") -> "list[Home]":
    from midwatch.server import place
    from midwatch.server.witness import config as witness

    if config is None and not DEFAULT_CONFIG.exists():
        if not WITNESS_CONFIG.exists():
            raise NotFound(
                f"there is no {DEFAULT_CONFIG} or {WITNESS_CONFIG} here. Name one with -c"
            )
        config = WITNESS_CONFIG
    if witness.is_its_config(config := config or DEFAULT_CONFIG):
        return [witness.locate(config, role)]
    beside = witness_beside(config)
    return [
        place.locate(config, role),
        *([witness.locate(beside, role)] if beside.exists() else []),
    ]
