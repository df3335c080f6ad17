"""Sends one page with Apprise, or says which URLs it understands. Errors go to standard error."""

import json
import logging
import re
import sys
from typing import Any

import apprise

# Apprise keeps the cause of a failed connection for its debug log, most of which quotes secrets.
_CAUSE = re.compile(r"Connection refused|timed out|Failed to resolve|CERTIFICATE_\w+|unreachable")


class _Errors(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if record.levelno >= logging.WARNING:
            print(text, file=sys.stderr)
        elif "Exception" in text[:40] and (cause := _CAUSE.search(text)):
            never_sent = "ConnectTimeout" in text  # unlike a timeout while waiting for the answer
            print("(no connection)" if never_sent else f"({cause[0]})", file=sys.stderr)


def _loaded(url: str) -> Any:
    target = apprise.Apprise(asset=apprise.AppriseAsset(app_id="Midwatch", app_desc="Midwatch"))
    return target if target.add(url) and len(target) == 1 else None


def main() -> int:
    request = json.loads(sys.stdin.buffer.read())
    if "check" in request:
        print(json.dumps([_loaded(url) is not None for url in request["check"]]))
        return 0
    target = _loaded(request["url"])
    logger = logging.getLogger("apprise")
    logger.setLevel(logging.DEBUG)
    logger.addHandler(_Errors())
    sent = target is not None and target.notify(
        body=request["body"],
        title=request["title"],
        notify_type=request["tone"],
        body_format=apprise.NotifyFormat.TEXT,  # so that it is escaped where a service takes markup
    )
    return 0 if sent else 1


if __name__ == "__main__":
    sys.exit(main())
