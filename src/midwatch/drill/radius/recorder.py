"""The throwaway stack's recorder: a process that adds a row to an audit table twice a second."""

import sys
import time

import apsw

if __name__ == "__main__":
    database = apsw.Connection(sys.argv[1])
    database.set_busy_timeout(5_000)
    database.pragma("journal_mode", "wal")
    database.execute("create table if not exists audit (written_at real not null)")
    while True:
        database.execute("insert into audit values (?)", (time.time(),))
        time.sleep(0.5)
