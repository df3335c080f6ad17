"""The file that describes a live stack."""

from typing import Annotated

from midwatch.core import config
from midwatch.core.config import Settings, Text, Token, Url
from midwatch.drill.radius.results import Role

Command = Annotated[tuple[str, ...], config.command]


class Switch(Settings, frozen=True, kw_only=True):
    stop: Command
    start: Command


class Watched(Switch, frozen=True, kw_only=True):
    check: Text


class Witness(Settings, frozen=True, kw_only=True):
    url: Url
    token: Token
    stop: Command | None = None
    start: Command | None = None

    def __post_init__(self) -> None:
        if bool(self.stop) != bool(self.start):
            raise ValueError("give both stop and start, or neither")


class Outside(Settings, frozen=True, kw_only=True):
    url: Url
    token: Token
    check: Text


class File(Settings, frozen=True, kw_only=True):
    witness: Witness
    outside: Outside | None = None
    gateway: Watched | None = None
    recorder: Watched | None = None
    route: Switch | None = None

    def __post_init__(self) -> None:
        if not self.switches():
            raise ValueError("no role has a stop command. Add a [gateway] or a [recorder]")
        if self.route and not (self.gateway or self.recorder):
            raise ValueError("[route] needs a [gateway] or a [recorder], to cause a page")
        if self.outside and self.outside.url == self.witness.url:
            raise ValueError("[outside] must be a second witness, but it has the url of the first")

    def switches(self) -> dict[Role, Switch]:
        stop, start = self.witness.stop, self.witness.start
        found: dict[Role, Switch | None] = {
            "gateway": self.gateway,
            "recorder": self.recorder,
            "witness": Switch(stop=stop, start=start) if stop and start else None,
            "route": self.route,
        }
        return {role: switch for role, switch in found.items() if switch}

    def checks(self) -> dict[Role, str]:
        found: dict[Role, Watched | Outside | None] = {
            "gateway": self.gateway,
            "recorder": self.recorder,
            "witness": self.outside,
        }
        return {role: table.check for role, table in found.items() if table}
