"""The witness that `midwatch up` starts. It is a process of its own, and outlives the gateway."""

import logging
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from midwatch.core.errors import ConfigError
from midwatch.core.logs import log
from midwatch.core.paths import exists
from midwatch.server.witness.config import WitnessHome, locate

_START_WITHIN_S = 60
_STOP_WITHIN_S = 30
_RESTART_AFTER_S = 10


class Companion:
    def __init__(self, config: Path) -> None:
        self._config = config
        self._home: WitnessHome = locate(config)
        self._process: subprocess.Popen[bytes] | None = None
        self._stopping = threading.Event()

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def start(self) -> str | None:
        """Gives its URL once it listens, or None if one was running already."""
        if self._home.lock().is_held():
            return None
        self._home.address_file.unlink(missing_ok=True)
        process, deadline = self._spawn(), time.monotonic() + _START_WITHIN_S
        try:
            while not exists(self._home.address_file):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise ConfigError(f"the witness did not start with {self._config}; see above")
                time.sleep(0.02)
        except BaseException:
            self.stop()
            raise
        threading.Thread(target=self._tend, daemon=True).start()
        return self._home.address_file.read_text("utf-8").strip()

    def look_again(self) -> None:
        """It started first, and so has just found no gateway. A reload runs its checks anew."""
        if self._process and hasattr(signal, "SIGHUP"):
            self._process.send_signal(signal.SIGHUP)

    def _spawn(self) -> "subprocess.Popen[bytes]":
        command = [sys.executable, "-P", "-m", "midwatch", "witness", "-c", str(self._config)]
        self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        return self._process

    def _tend(self) -> None:
        """One that was stopped in order stays stopped."""
        while self._process and (status := self._process.wait()) and not self._stopping.is_set():
            log(logging.CRITICAL, "witness.died", status=status, restart_in_s=_RESTART_AFTER_S)
            if not self._stopping.wait(_RESTART_AFTER_S):
                self._spawn()

    def stop(self) -> None:
        self._stopping.set()
        if process := self._process:
            process.terminate()
            try:
                process.wait(_STOP_WITHIN_S)
            except subprocess.TimeoutExpired:
                process.kill()
