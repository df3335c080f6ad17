"""The witness as a process: what 1,000 checks a minute cost, and how soon real faults page."""

import json
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import Queue

import psutil

CHECKS, TARGET_CPU, TARGET_MB, TARGET_PAGE_S = 1_000, 5, 80, 60
GATEWAY = 'listen = "127.0.0.1:0"\n[agent]\nkind = "echo"\n'
SQL = 'kind = "sql"\ndatabase = "audit.db"\nquery = "select max(at) from audit"\n'

pages: Queue[str] = Queue()
requests: list[float] = []


class Site(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        requests.append(time.monotonic())
        self.answer()

    def do_POST(self) -> None:
        pages.put(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["title"])
        self.answer()

    def answer(self) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"<p>The October report</p>" * 200)

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def running(name: str, folder: Path, config: str) -> Iterator[subprocess.Popen[bytes]]:
    (folder / f"{name}.toml").write_text(config)
    command = [sys.executable, "-m", "midwatch", name]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE) as process:
        try:
            log = process.stderr or ()
            next(line for line in log if b".listening" in line)
            threading.Thread(target=list, args=(log,), daemon=True).start()
            yield process
        finally:
            process.kill()


def witness(folder: Path, port: int, checks: list[str]) -> AbstractContextManager[subprocess.Popen]:
    tables = "".join(f'[[checks]]\nname = "c{n}"\n{keys}\n' for n, keys in enumerate(checks))
    recipient = f'[[recipients]]\nname = "me"\nurl = "json://127.0.0.1:{port}/"\n'
    return running("witness", folder, 'listen = "127.0.0.1:0"\n' + tables + recipient)


def record(folder: Path) -> None:
    with closing(sqlite3.connect(folder / "audit.db")) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS audit (at)")
        db.execute("INSERT INTO audit VALUES (?)", (time.time(),))


def load(folder: Path, port: int) -> bool:
    record(folder)
    http = f'kind = "http"\nurl = "http://127.0.0.1:{port}/"\n'
    kinds = [
        http + 'expect = ["status == 200", "body.contains(\'October\')"]',
        SQL + 'fresh = "1h"',
        'kind = "file"\npath = "audit.db"\nfresh = "1h"',
    ]
    with witness(folder, port, [kinds[n % 3] for n in range(CHECKS)]) as process:
        time.sleep(30)
        measured, began = psutil.Process(process.pid), time.monotonic()
        measured.cpu_percent()
        sizes = [time.sleep(1) or measured.memory_info().rss / 1e6 for _ in range(120)]
        cpu, minutes = measured.cpu_percent(), (time.monotonic() - began) / 60
        status = [sys.executable, "-m", "midwatch", "witness", "status"]
        assert subprocess.run(status, cwd=folder, capture_output=True).returncode == 0
    rate = sum(began < at < began + 60 * minutes for at in requests) / minutes
    print(f"{CHECKS:,} checks, each once a minute ({rate:.0f} HTTP requests a minute were seen)")
    print(f"  {cpu:.1f}% of a core, and at most {max(sizes):.0f} MB")
    return cpu < TARGET_CPU and max(sizes) < TARGET_MB


def paged_after_s(since: float) -> float:
    while (title := pages.get(timeout=120)) == "Test page":
        pass
    assert title.startswith("Failing"), title
    return time.monotonic() - since


def stopped_gateway(folder: Path, port: int, how: signal.Signals) -> bool:
    check = 'kind = "midwatch"\nhome = "gateway-state"'
    with running("gateway", folder, GATEWAY) as gateway, witness(folder, port, [check]):
        time.sleep(6)  # just after a look, which is the worst moment
        gateway.send_signal(how)
        taken_s = paged_after_s(time.monotonic())
    print(f"{how.name} to the gateway, with default settings: paged after {taken_s:.1f} s")
    return taken_s < TARGET_PAGE_S


def stopped_recorder(folder: Path, port: int) -> bool:
    record(folder)
    deadline = time.monotonic() + 15
    with witness(folder, port, [SQL + 'fresh = "15s"']):
        taken_s = paged_after_s(deadline)
    print(f"A stopped recorder, checked once a minute: paged {taken_s:.1f} s after its deadline")
    return 0 < taken_s < 60


def main() -> int:
    site = ThreadingHTTPServer(("127.0.0.1", 0), Site)
    threading.Thread(target=site.serve_forever, daemon=True).start()
    met = []
    for trial, *more in (
        (load,),
        (stopped_gateway, signal.SIGKILL),
        (stopped_gateway, signal.SIGSTOP),
        (stopped_recorder,),
    ):
        with tempfile.TemporaryDirectory(dir=".") as folder:
            met.append(trial(Path(folder), site.server_port, *more))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
