"""Where a process keeps things, and how a command finds it: the config that they all need."""

import secrets
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from midwatch.core import config, limits
from midwatch.core.clock import Clock
from midwatch.core.config import Settings, Table, Token
from midwatch.core.errors import ConfigError
from midwatch.core.files import read_bounded, write_private
from midwatch.core.paths import exists
from midwatch.core.secrets import Secret
from midwatch.core.toml import decode_text, read_toml
from midwatch.server import kinds
from midwatch.store.database import Database, database_for
from midwatch.store.lock import FolderLock
from midwatch.store.reader import Reader

Scope = Literal["operator", "agent", "read"]
TOKEN_KEYS: dict[Scope, str] = {
    "operator": "api_token",
    "agent": "agent_token",
    "read": "read_token",
}


def _database(value: object) -> Secret:
    if not (url := config.text(value)).startswith(("postgresql://", "postgres://")):
        raise ValueError("must begin with postgresql://. For SQLite leave it out, and set `state`")
    return Secret(url)


class Home(Settings, frozen=True, kw_only=True):
    """A process's state folder, and its tokens."""

    process: ClassVar[str]

    state: Path
    api_token: Token | None = None
    read_token: Token | None = None

    def __post_init__(self) -> None:
        keys = [key for key in TOKEN_KEYS.values() if getattr(self, key, None)]
        if len({getattr(self, key) for key in keys}) < len(keys):
            raise ValueError(f"{', '.join(keys[:-1])} and {keys[-1]} must all be different")

    def lock(self) -> FolderLock:
        return FolderLock(self.state, self.process)

    @property
    def address_file(self) -> Path:
        """Holds the API's URL. It means something only while the state folder is locked."""
        return self.state / f"{self.process}.url"

    def token_file(self, scope: Scope) -> Path:
        return self.state / f"{scope}.token"

    def token(self, scope: Scope, *, generate: bool = False) -> Secret:
        configured: Secret | None = getattr(self, TOKEN_KEYS[scope])
        if configured:
            return configured
        file = self.token_file(scope)
        try:
            if generate and not exists(file):
                write_private(file, secrets.token_hex(24).encode() + b"\n")
            return config.token(decode_text(read_bounded(file, limits.CONFIG_BYTES), file))
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it holds no token"
            raise ConfigError(
                f"{file} cannot be used: {cause}. Delete it, and the {self.process} makes a new "
                f"one; or set {TOKEN_KEYS[scope]}."
            ) from None


class Place(Home, frozen=True, kw_only=True):
    process: ClassVar[str] = "gateway"

    state: Path = Path("gateway-state")
    database: Annotated[Secret, _database] | None = None
    agent_token: Token | None = None

    def store(self, *, alone: bool = False) -> Database:
        return database_for(self.state, self.database, alone=alone)

    def read(self) -> AbstractAsyncContextManager[Reader]:
        return Reader.open(self.store(), self.state, Clock())


def gateway_table(path: Path) -> Table:
    kinds.require("gateway", path, values := read_toml(path))
    return Table({"state": Place().state.name} | values, path)


def locate(path: Path, scope: Scope | None = None) -> Place:
    """Reads no more of the config than it must, so that a command needs none of its secrets."""
    keys = ("state", "database", TOKEN_KEYS[scope] if scope else "")
    return gateway_table(path).only(*keys).parse(Place)
