"""A real `midwatch gateway` process on loopback."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed import client, stores

COMMAND = Path(sys.executable).with_name("midwatch")
ECHO = 'agent.kind = "echo"\n'
_START_WITHIN_S = 120


class Served(NamedTuple):
    pid: int
    port: int
    first_reply_s: float  # from starting the process


@contextmanager
def gateway(folder: Path, config: str = ECHO, reply: str = "hello") -> Iterator[Served]:
    """It has answered one message, with `reply`."""
    settings = f'listen = "127.0.0.1:0"\napi_token = "{client.TOKEN}"\n{config}'
    (folder / "gateway.toml").write_text(settings)
    address, log = folder / stores.STATE / "gateway.url", folder / "gateway.log"
    address.unlink(missing_ok=True)
    began = time.perf_counter()
    with (
        log.open("wb") as output,
        subprocess.Popen([COMMAND, "gateway"], cwd=folder, stdout=output, stderr=output) as process,
    ):
        try:
            while not (address.exists() and (url := address.read_text())):
                if process.poll() is not None or time.perf_counter() - began > _START_WITHIN_S:
                    raise RuntimeError(f"the gateway did not start:\n{log.read_text()[-4000:]}")
                time.sleep(0.005)
            port = int(url.rpartition(":")[2])
            client.play(port, [client.converse(f"first-{time.time_ns()}", 1, reply)])
            yield Served(process.pid, port, time.perf_counter() - began)
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()
