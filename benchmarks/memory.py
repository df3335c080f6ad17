"""The resident memory of an idle `midwatch gateway`: just started, and again after some work."""

import json
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from pathlib import Path

import psutil

TARGET_MB = 60
MESSAGES = 1_000
IDLE_S = 10
CONFIG = 'listen = "127.0.0.1:0"\napi_token = "benchmark"\n[agent]\nkind = "echo"\n'


def call(url: str, body: object = None) -> bytes:
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Authorization": "Bearer benchmark"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return response.read()


def idle(label: str, process: psutil.Process) -> float:
    process.cpu_percent()
    time.sleep(IDLE_S)
    megabytes = process.memory_info().rss / 1e6
    print(f"{label:50}{megabytes:6.1f} MB, {process.cpu_percent():.1f}% of a core")
    return megabytes


def main() -> int:
    with tempfile.TemporaryDirectory(dir=".") as folder:
        Path(folder, "gateway.toml").write_text(CONFIG)
        command = [sys.executable, "-m", "midwatch", "gateway"]
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE) as gateway:
            try:
                log = gateway.stderr or ()
                next(line for line in log if b"gateway.listening" in line)
                threading.Thread(target=list, args=(log,), daemon=True).start()
                url = Path(folder, "gateway-state/gateway.url").read_text().strip()
                sizes = [idle("idle, just started", psutil.Process(gateway.pid))]
                for number in range(MESSAGES):
                    call(
                        f"{url}/v1/messages", {"conversation": f"c{number % 100}", "text": "hello"}
                    )
                call(f"{url}/metrics")
                label = f"idle, after {MESSAGES:,} messages and a scrape"
                sizes.append(idle(label, psutil.Process(gateway.pid)))
            finally:
                gateway.terminate()
    return 0 if max(sizes) < TARGET_MB else 1


if __name__ == "__main__":
    sys.exit(main())
