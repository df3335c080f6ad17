"""How long the console's pages take, from a real gateway with a million stored messages.

The store also has 200,000 model calls over 14 days, a tenth of them cache misses, and 2,000 dead
letters. Each figure is a whole request on a new connection. It exits 1 past 200 ms.
With --postgres, the store is first moved to a throwaway server.
"""

import argparse
import asyncio
import re
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from html import unescape
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import apsw

from benchmarks.speed import client, filling, report, served, stores
from midwatch.core.clock import Clock
from midwatch.core.rules import Rules
from midwatch.core.work import LOCAL, Address, Inbound, Unfinished
from midwatch.store.accept import new_id
from midwatch.store.database import database_for
from midwatch.store.moving import move
from midwatch.store.store import Store
from tests.support.postgres import PostgresServer

_CACHE = Path(__file__).parents[1] / ".peers" / "stores"
_CALLS, _DEAD, _RUNS, _TARGET_MS = 200_000, 2_000, 20, 200
_PAGES = (
    "",
    "attention",
    "messages",
    "messages?state=answered",
    "messages?state=rejected",
    "messages?q=earlier",
    "messages?q=nowhere",
    "messages?conversation=c7",
    "chat?conversation=c7",
    "approvals",
    "schedules",
    "lanes",
    "spend",
)


async def _add_dead_letters(state: Path) -> None:
    async with Store.open(database_for(state, None), state, Rules(), Clock()) as store:
        await store.start()
        chats = (Address(LOCAL, f"d{n}", f"d{n}") for n in range(_DEAD))
        await store.accept([Inbound(address=chat, text="too hard") for chat in chats])
        jobs = (await store.lease({"chat": _DEAD})).jobs
        await store.settle([(job, Unfinished("hopeless", "it cannot be done")) for job in jobs])
        await store.stop()


def _add_calls(file: Path) -> None:
    now, apart = Clock().now_ms(), 14 * 86_400_000 // _CALLS
    calls = [(new_id(at := now - n * apart), at, f"c{n % 10_000}") for n in range(_CALLS)]
    with closing(apsw.Connection(str(file))) as db, db:
        db.executemany(
            "INSERT INTO model_calls VALUES (?1, ?2, ?2, 'up', 'model', ?3, 'chat', NULL, 1000,"
            " 'ok', NULL, 100, 900, 50, 20, 50, 1000000, 1000000, 1070)",
            calls,
        )
        db.executemany(
            "INSERT INTO cache_misses VALUES (?, 'system', 'system', 'it changed', 50, 100, 1, 2)",
            [call[:1] for call in calls[::10]],
        )
        db.execute(
            "INSERT INTO spend SELECT 'all', at / 3600000, sum(nano), sum(charged_tokens)"
            " FROM model_calls GROUP BY 2"
        )


def _fetch(port: int, path: str) -> tuple[float, str]:
    headers, opener = {"Authorization": f"Bearer {client.TOKEN}"}, build_opener(ProxyHandler({}))
    began = time.perf_counter()
    with opener.open(Request(f"http://127.0.0.1:{port}/{path}", headers=headers)) as response:
        text = response.read().decode()
    return 1000 * (time.perf_counter() - began), text


def _move_to_postgres(state: Path, stack: ExitStack) -> str:
    """Gives the config's line for it."""
    stack.callback((server := PostgresServer()).remove)
    move(state, url := server.new_database(), lambda step: print(step, file=sys.stderr))
    return f'database = "{url}"\n'


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--messages", type=int, default=1_000_000)
    asked = parser.parse_args()
    source, rows = filling.finished(_CACHE, asked.messages, 10_000), []
    with tempfile.TemporaryDirectory(dir=_CACHE) as name, ExitStack() as stack:
        shutil.copytree(source, folder := Path(name), dirs_exist_ok=True)
        asyncio.run(_add_dead_letters(folder / stores.STATE))
        _add_calls(folder / stores.STATE / "midwatch.db")
        oldest = stores.ask(folder, "SELECT min(id) FROM messages")
        config = served.ECHO + "backup.enabled = false\n"
        config += _move_to_postgres(folder / stores.STATE, stack) if asked.postgres else ""
        with served.gateway(folder, config) as gateway:
            for path in (*_PAGES, f"messages/{oldest}", f"messages?q={oldest}"):
                first, *later = (_fetch(gateway.port, path)[0] for _ in range(_RUNS + 1))
                times = {"First ms": first, "Median": statistics.median(later), "Most": max(later)}
                rows.append({"Page": f"/{path}", **times})
            began, onward = time.perf_counter(), "messages?q=nowhere"
            while onward:
                found = re.search(r'href="\./([^"]+)" data-onward', _fetch(gateway.port, onward)[1])
                onward = found and unescape(found[1])
            whole_s = time.perf_counter() - began
    report.table(rows)
    print(f"A search that finds nothing reaches the oldest message after {whole_s:.1f} s.")
    return int(any(max(row["First ms"], row["Most"]) > _TARGET_MS for row in rows))


if __name__ == "__main__":
    sys.exit(main())
