"""The witness's config file."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, ClassVar
from urllib.parse import urlsplit

from msgspec import Struct, field

from midwatch.core import config
from midwatch.core.config import Seconds, Table
from midwatch.core.secrets import Secret
from midwatch.core.toml import read_toml
from midwatch.server.place import TOKEN_KEYS, Home, Scope
from midwatch.server.sockets import Endpoint, endpoint
from midwatch.witness.board import Board
from midwatch.witness.checks.kinds import KINDS
from midwatch.witness.paging.apprise import not_understood
from midwatch.witness.plan import Plan, Recipient, Window
from midwatch.witness.roles import detect, judge, told

MOST_CHECKS = 5_000
_STATE = "witness-state"


def heartbeat_url(value: object) -> Secret:
    url = config.text(value)
    config.url(url.partition("?")[0])
    for piece in re.split("[/?&=]", url.partition("://")[2])[1:]:
        if len(piece) >= 16:
            Secret(piece)
    return Secret(url)


class WitnessHome(Home, frozen=True, kw_only=True):
    process: ClassVar[str] = "witness"

    state: Path = Path(_STATE)


class File(WitnessHome, frozen=True, kw_only=True):
    listen: Annotated[Endpoint, endpoint] = Endpoint("127.0.0.1", 8701)
    hosts: Annotated[tuple[str, ...], config.strings] = ()
    public_url: config.Url | None = None
    heartbeat: Annotated[Secret, heartbeat_url] | None = None
    trial: bool = False
    escalate_after_s: Seconds = field(default=900, name="escalate_after")
    test_every_s: Annotated[float, config.duration("1h")] = field(
        default=7 * 86_400, name="test_every"
    )
    checks: tuple[Table, ...] = ()
    recipients: tuple[Recipient, ...] = ()
    maintenance: tuple[Window, ...] = ()
    roles: Table | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """By which it may be called."""
        return (self.listen.host, *self.hosts, urlsplit(self.public_url or "//localhost").netloc)


class Config(Struct, frozen=True):
    path: Path
    file: File
    plan: Plan

    async def roles(self, board: Board | None, now_ms: int, *troubles: str) -> judge.Roles:
        """Surveys this machine. `board` is None where it cannot be read."""
        plan, file = self.plan, self.file
        scene = await detect.detect(plan, (file.api_token, file.read_token))
        scene.troubles += troubles
        return judge.judge(plan, told.parse(file.roles, plan.checks), scene, board, now_ms)


def _table(path: Path) -> Table:
    return Table({"state": _STATE} | read_toml(path), path)


def load(path: Path, *, checks_only: bool = False) -> Config:
    """With `checks_only`, none of the secrets that only paging needs is read."""
    table = _table(path)
    if "agent" in table.values:
        table.fail("", "this is a gateway's config. The witness has its own, such as witness.toml")
    if checks_only:
        skipped = ("recipients", "heartbeat", "public_url", *TOKEN_KEYS.values())
        table = table.only(*(key for key in table.values if key not in skipped))
    file = table.parse(File)
    if not 0 < len(file.checks) <= MOST_CHECKS:
        table.fail("checks", f"there must be from 1 to {MOST_CHECKS:,}, each written [[checks]]")
    checks = [each.parse_kind(KINDS) for each in file.checks]
    _require_distinct(table, "checks", (check.name for check in checks))
    _require_distinct(table, "recipients", (recipient.name for recipient in file.recipients))
    plan = Plan(
        checks={check.name: check for check in checks},
        base=path.absolute().parent,
        state=file.state,
        recipients=file.recipients,
        maintenance=file.maintenance,
        escalate_after_s=file.escalate_after_s,
        test_every_s=file.test_every_s,
        heartbeat=file.heartbeat,
        public_url=file.public_url,
    )
    for key, fault in plan.faults():
        table.fail(key, fault)
    told.parse(file.roles, plan.checks)
    return Config(path, file, plan)


def load_to_run(path: Path, *, trial: bool) -> Config:
    """It blocks for a moment. A witness must be able to tell somebody."""
    loaded, table = load(path), Table({}, path)
    recipients = loaded.plan.recipients
    if not recipients and not (trial or loaded.file.trial):
        table.fail(
            "recipients",
            "there is none, so nobody would be told of anything. Add a [[recipients]] table with "
            "a name and a url; or, only to try it out, set trial = true or give --trial",
        )
    for route in not_understood(route for recipient in recipients for route in recipient.routes):
        name = next(recipient.name for recipient in recipients if route in recipient.routes)
        table.fail(
            f"recipients[{name}]",
            f"Apprise does not understand {route.shown}. For a plain webhook, begin with "
            "json:// or jsons://",
        )
    return loaded


def _require_distinct(table: Table, key: str, names: Iterable[str]) -> None:
    seen: set[str] = set()
    for name in names:
        if name.lower() in seen:  # a check's name is a folder's too
            table.fail(key, f"two are named {name!r}. Give each its own name")
        seen.add(name.lower())


def is_its_config(path: Path) -> bool:
    return "checks" in read_toml(path)


def locate(path: Path, scope: Scope | None = None) -> WitnessHome:
    """Works on a config that is broken further down, as a running witness's may be."""
    table = Table({"state": _STATE} | read_toml(path, top_only=True), path)
    return table.only("state", TOKEN_KEYS[scope] if scope else "").parse(WitnessHome)
