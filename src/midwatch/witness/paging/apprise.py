"""Any Apprise URL. Apprise runs in a process of its own: it takes 25 MB, and can hang."""

import asyncio
import json
import re
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress

from midwatch.core.errors import ConfigError
from midwatch.core.secrets import excerpt
from midwatch.core.work import Delivered, SendResult, Undelivered
from midwatch.witness.paging.page import SEND_WITHIN_S, Page, Route

_WORKER = (sys.executable, "-P", "-m", "midwatch.witness.paging.apprise_worker")
_LOAD_WITHIN_S = 60
# In other schemes the place of the host may hold a token.
_WITH_A_HOST = re.compile(
    r"(?:[^/@]*@)?(localhost|[\w-]+(?:\.[\w-]+)+|\[[\w:]+\])(:\d+)?(?:[/?]|$)"
)

_understood: set[str] = set()


class AppriseRoute(Route):
    def __init__(self, url: str) -> None:
        scheme, _, rest = url.partition("://")
        found = _WITH_A_HOST.match(rest)
        host = found[1] if found and all(len(word) < 24 for word in found[1].split(".")) else None
        where = host + (found[2] or "") if found and host else "..."
        bot = re.match(r"tgram://(?:bot)?(\d+):", url)
        super().__init__(url, f"{scheme[:20]}://{where}", host, bot[1] if bot else None)

    async def send(self, page: Page) -> SendResult:
        link = f"\n\nAcknowledge: {page.link}" if page.link else ""
        request = {
            "url": self.url,
            "title": page.title,
            "body": page.body + link,
            "tone": page.tone,
        }
        pipe = asyncio.subprocess.PIPE
        try:
            # Through a pipe, since arguments can be seen by every user of the machine.
            process = await asyncio.create_subprocess_exec(
                *_WORKER, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
            )
        except OSError as error:
            return Undelivered("refused", f"Apprise could not be started: {error.strerror}")
        try:
            async with asyncio.timeout(SEND_WITHIN_S):
                _, said = await process.communicate(json.dumps(request).encode())
        except TimeoutError:
            return Undelivered("unknown", f"no answer within {SEND_WITHIN_S} s")
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
        if process.returncode == 0:
            return Delivered("accepted")
        cause = excerpt(said, 300) or f"Apprise exited with status {process.returncode}"
        return Undelivered("unknown" if "timed out" in cause.lower() else "refused", cause)


def not_understood(routes: Iterable[Route]) -> list[Route]:
    """It blocks, for about a second if any of the URLs is new."""
    new = [r for r in routes if isinstance(r, AppriseRoute) and r.url not in _understood]
    if not new:
        return []
    request = json.dumps({"check": [route.url for route in new]}).encode()
    try:
        done = subprocess.run(_WORKER, input=request, capture_output=True, timeout=_LOAD_WITHIN_S)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ConfigError(f"Apprise could not be run: {error}") from None
    if done.returncode:
        raise ConfigError(f"Apprise could not be run: {excerpt(done.stderr[-500:], 500)}")
    verdicts = dict(zip(new, json.loads(done.stdout), strict=True))
    _understood.update(route.url for route, good in verdicts.items() if good)
    return [route for route, good in verdicts.items() if not good]
