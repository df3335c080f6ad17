"""SQL, migrations and the journal. SQLite and PostgreSQL run the same operations."""
