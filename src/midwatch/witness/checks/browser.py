"""A page as Chromium has it once its scripts have run."""

import os
import re
import shutil
import tempfile

from midwatch.core.clock import spoken
from midwatch.witness.checks import programs, web
from midwatch.witness.checks.base import CannotTell
from midwatch.witness.checks.probe import Fault

_NAMES = ("chromium", "chromium-browser", "google-chrome", "chrome")
_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--virtual-time-budget=5000",  # lets timers fire, and waits for the page's own requests
    "--dump-dom",
)


async def render(url: str, within_s: float) -> str:
    program = next(filter(None, map(shutil.which, _NAMES)), None)
    if program is None:
        raise CannotTell("`browser` needs Chromium, and none is on PATH. Install it.")
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0  # where it has no sandbox to offer
    # A new profile has no cache that could answer in the site's place.
    with tempfile.TemporaryDirectory(prefix="midwatch-", ignore_cleanup_errors=True) as profile:
        flags = [*_FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * as_root]
        env = os.environ | dict.fromkeys(("TMPDIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"), profile)
        ran = await programs.run(
            [program, *flags, url], within_s, env=env, limit_bytes=web.BODY_BYTES
        )
    if ran.code is None:
        raise Fault("no-answer", f"a browser did not finish loading it within {spoken(within_s)}")
    error_page = 'id="main-frame-error"' in ran.stdout
    if error_page or "Page load failed" in ran.stderr:
        reason = re.search(r"ERR_[A-Z_]+", ran.stderr + ran.stdout)
        raise Fault("no-answer", "a browser cannot load it", reason[0] if reason else "")
    if ran.code or not ran.stdout.strip():
        raise CannotTell(f"Chromium gave no page (exit code {ran.code}): {ran.last_words}")
    if "stdout" in ran.cut:
        raise CannotTell(f"the rendered page is larger than {web.BODY_BYTES:,} bytes")
    return ran.stdout
