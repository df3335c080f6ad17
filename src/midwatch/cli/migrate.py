"""`migrate`."""

import sys

from midwatch.cli.output import DEFAULT_CONFIG, ConfigFile, Json, print_json, say, tell
from midwatch.core.errors import ConfigError


def migrate(*, config: ConfigFile = DEFAULT_CONFIG, json: Json = False) -> None:
    """Move a stopped gateway's SQLite store to the PostgreSQL that its `database` now names.

    Examples
    --------
    midwatch migrate -c gateway.toml
    """
    from msgspec.structs import replace

    from midwatch.server import backups
    from midwatch.server.place import locate

    place = locate(config)
    if place.database is None:
        raise ConfigError(f'{config}: add database = "postgresql://...", to say where it goes')
    place.store()  # which says so if the driver is missing
    from midwatch.store.moving import move

    def progress(step: str) -> None:
        if sys.stderr.isatty():
            tell(f"{step}...")

    def back_up() -> None:
        backups.before_migration(replace(place, database=None), backups.settings_in(config))

    moved = move(place.state, place.database, progress, back_up)
    if json:
        print_json(moved)
    else:
        say(f"Moved {moved.rows['messages']:,} message(s) to {moved.to}.")
        say(f"All {sum(moved.rows.values()):,} rows match, and the journal is whole.")
        say(f"The old store is kept as {moved.kept}. Start the gateway.")
