"""The witness's store: named JSON records, saved together or not at all.

The witness works from memory and writes behind, because it must still page when its disk is full.
"""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from midwatch.core.errors import ConfigError, StoreUnusable
from midwatch.core.paths import exists
from midwatch.store import migrations
from midwatch.store.database import Connection
from midwatch.store.sqlite import Sqlite

Key = tuple[str, str]
_STEPS = "witness"


class Records:
    """Every method blocks."""

    def __init__(self, folder: Path) -> None:
        self._database = Sqlite(folder / "witness.db")
        self._db: Connection | None = None

    def exists(self) -> bool:
        return self._database.exists()

    def read(self) -> dict[Key, str]:
        with closing(self._database.connect(write=False)) as db, db.transaction():
            if damage := db.check_pages():
                raise StoreUnusable(f"{self._database.name} is damaged ({'; '.join(damage)})")
            if (found := migrations.stored_format(db)) > len(migrations.steps(_STEPS)):
                raise ConfigError(
                    f"{self._database.name} is in format {found}, from a newer Midwatch. "
                    "Upgrade Midwatch."
                )
            return {(kind, name): value for kind, name, value in db.run("all_records")}

    def open(self) -> None:
        if not self.exists():
            self._database.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._database.create(lambda db: migrations.migrate(db, 0, _STEPS))
        self._db = self._database.connect(write=True)
        with self._db.transaction():
            migrations.migrate(self._db, migrations.stored_format(self._db), _STEPS)

    def save(self, changes: Mapping[Key, str | None]) -> None:
        if self._db is None:
            self.open()
        assert self._db is not None
        with self._db.transaction():
            for (kind, name), value in changes.items():
                query = "drop_record" if value is None else "put_record"
                self._db.run(query, kind=kind, name=name, value=value)

    def set_aside(self) -> Path:
        """Keep a damaged store's bytes in a new folder, so that a fresh one can take its name."""
        self.close()
        path = self._database.path
        aside = path.with_name(f"damaged-{len(list(path.parent.glob('damaged-*'))) + 1}")
        aside.mkdir(mode=0o700, parents=True, exist_ok=True)
        for suffix in ("-wal", "-shm", ""):
            if exists(file := path.with_name(path.name + suffix)):
                file.rename(aside / file.name)
        return aside

    def close(self) -> None:
        db, self._db = self._db, None
        if db is not None:
            db.close()
