"""The settings of the gateway's own backups, and the one that it takes before a migration."""

import logging
from pathlib import Path
from typing import Annotated

from msgspec import field

from midwatch.core import config
from midwatch.core.config import Settings, Table
from midwatch.core.errors import ConfigError, MidwatchError
from midwatch.core.logs import log
from midwatch.core.toml import read_toml
from midwatch.server.place import Place
from midwatch.store import opening


class BackupSettings(Settings, frozen=True, kw_only=True):
    enabled: bool = True
    every_s: Annotated[float, config.duration("1m")] = field(default=86_400, name="every")
    keep: Annotated[int, config.count(1, 10_000)] = 7
    to: Path | None = None
    also: Annotated[tuple[str, ...], config.strings] = ()
    shield: Annotated[tuple[str, ...], config.strings] = ()


class _Backup(Settings, frozen=True, kw_only=True):
    backup: BackupSettings = BackupSettings()


def settings_in(file: Path) -> BackupSettings:
    """Reads no more of the config than that."""
    return Table(read_toml(file), file).only("backup").parse(_Backup).backup


def before_migration(place: Place, settings: BackupSettings) -> None:
    """It blocks, and is called while this process has no database open."""
    if not settings.enabled or not opening.is_outdated(place.store(), place.state):
        return
    if place.database:
        log(logging.WARNING, "backup.skipped", detail="PostgreSQL is not backed up by the gateway")
        return
    from midwatch.upkeep.snapshots import retention
    from midwatch.upkeep.snapshots.take import take
    from midwatch.upkeep.snapshots.vault import Vault

    vault = Vault(place.state.resolve(), settings.to)
    try:
        with vault.locked():
            snapshot = take(vault, "before-migration")
            retention.thin_out(vault, snapshot)
    except MidwatchError as error:
        if vault.marked("upgrade") is not None:  # which has just taken one, and holds the lock
            return
        raise ConfigError(f"the store must be migrated, but first backed up, and {error}") from None
    log(logging.INFO, "backup.taken", snapshot=snapshot.id, reason=snapshot.reason)
