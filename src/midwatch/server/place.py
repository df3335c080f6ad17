"""Where a gateway keeps things, and how a command finds it: the config that they all need."""

import secrets
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Annotated, Literal

from midwatch.core import config
from midwatch.core.clock import Clock
from midwatch.core.config import Settings, Table, Token
from midwatch.core.errors import ConfigError
from midwatch.core.files import write_private
from midwatch.core.secrets import Secret
from midwatch.core.toml import decode_text, read_toml
from midwatch.store.database import Database, database_for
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


class Place(Settings, frozen=True, kw_only=True):
    state: Path = Path("gateway-state")
    database: Annotated[Secret, _database] | None = None
    api_token: Token | None = None
    agent_token: Token | None = None
    read_token: Token | None = None

    def __post_init__(self) -> None:
        given = [token for token in (self.api_token, self.agent_token, self.read_token) if token]
        if len(set(given)) < len(given):
            raise ValueError("api_token, agent_token and read_token must all be different")

    def store(self) -> Database:
        return database_for(self.state, self.database)

    def read(self) -> AbstractAsyncContextManager[Reader]:
        return Reader.open(self.store(), self.state, Clock())

    @property
    def address_file(self) -> Path:
        """Holds the API's URL. It means something only while the state folder is locked."""
        return self.state / "gateway.url"

    def token_file(self, scope: Scope) -> Path:
        return self.state / f"{scope}.token"

    def token(self, scope: Scope, *, generate: bool = False) -> Secret:
        configured: Secret | None = getattr(self, TOKEN_KEYS[scope])
        if configured:
            return configured
        file = self.token_file(scope)
        try:
            if generate and not file.exists():
                write_private(file, secrets.token_hex(24).encode() + b"\n")
            return config.token(decode_text(file.read_bytes(), file))
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it holds no token"
            raise ConfigError(
                f"{file} cannot be used: {cause}. Delete it, and the gateway makes a new one; "
                f"or set {TOKEN_KEYS[scope]}."
            ) from None


def locate(path: Path, scope: Scope | None = None) -> Place:
    """Reads no more of the config than it must, so that a command needs none of its secrets."""
    table = Table({"state": Place().state.name} | read_toml(path), path)
    return table.only("state", "database", TOKEN_KEYS[scope] if scope else "").parse(Place)
