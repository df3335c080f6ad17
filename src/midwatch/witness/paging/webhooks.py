"""Pages as the JSON that Alertmanager and PagerDuty use."""

import socket
from hashlib import sha256
from typing import Any
from urllib.parse import unquote, urlsplit

from midwatch.core import config, http
from midwatch.core.clock import instant
from midwatch.core.errors import describe
from midwatch.core.secrets import Secret, excerpt
from midwatch.core.work import Delivered, SendResult, Undelivered
from midwatch.witness.paging.page import SEND_WITHIN_S, Item, Page, Route

_ANSWER_BYTES = 1024 * 1024
_NOT_ENDED = "0001-01-01T00:00:00Z"
# Alertmanager takes an alert that is not repeated within minutes for over, unless told its end.
_FIRING_FOR_MS = 365 * 86_400_000
_TEST_FIRING_FOR_MS = 3_600_000


class _Webhook(Route):
    keeps_incidents = True

    def __init__(self, url: str) -> None:
        scheme, _, rest = url.partition("://")
        self._address = f"{scheme.partition('+')[2].lower()}://{rest}"
        if not config.is_url(self._address):
            raise ValueError(f"must name a host after {scheme}://, with %-escapes in a password")
        parts = urlsplit(self._address)
        super().__init__(url, f"{scheme}://{parts.netloc.rpartition('@')[2]}", parts.hostname)

    async def _post(self, address: str, body: object) -> SendResult:
        try:
            async with (
                http.session_for(address) as session,
                session.post(
                    address, json=body, timeout=http.timeout(SEND_WITHIN_S), allow_redirects=False
                ) as response,
            ):
                said = await http.read_body(response, _ANSWER_BYTES)
        except http.FAILURES as error:
            kind = type(error).__name__ if address in str(error) else describe(error)
            return Undelivered("refused" if isinstance(error, http.NEVER_SENT) else "unknown", kind)
        if 200 <= response.status < 300:
            return Delivered(f"HTTP {response.status}")
        wait_s = http.seconds(response.headers.get("Retry-After"))
        return Undelivered("refused", f"HTTP {response.status}: {excerpt(said)}", wait_s)


class AlertmanagerRoute(_Webhook):
    """To Alertmanager's own API if the path is that; else as Alertmanager calls a webhook."""

    async def send(self, page: Page) -> SendResult:
        if urlsplit(self._address).path.rstrip("/").endswith("/api/v2/alerts"):
            return await self._post(self._address, [_postable(item, page) for item in page.items])
        alerts = [
            {
                **_alert(item, page),
                "status": "firing" if item.firing else "resolved",
                "endsAt": _NOT_ENDED if item.closed_ms is None else _time(item.closed_ms),
                "fingerprint": sha256(item.key.encode()).hexdigest()[:16],
            }
            for item in page.items
        ]
        body = {
            "version": "4",
            "receiver": page.recipient,
            "status": "firing" if any(item.firing for item in page.items) else "resolved",
            "groupKey": "midwatch:" + ",".join(item.key for item in page.items),
            "groupLabels": {},
            "commonLabels": {"source": "midwatch"},
            "commonAnnotations": {"summary": page.title, "description": page.body},
            "externalURL": "",
            "truncatedAlerts": 0,
            "alerts": alerts,
        }
        return await self._post(self._address, body)


def _alert(item: Item, page: Page) -> dict[str, Any]:
    labels = {
        "alertname": item.code,
        "check": item.check,
        "incident": item.key,
        "severity": "info" if page.tone == "info" else "critical",
        "source": "midwatch",
    }
    link = {"generatorURL": page.link} if page.link else {}
    annotations = {"summary": item.summary, "description": item.text}
    return {"labels": labels, "annotations": annotations, "startsAt": _time(item.since_ms), **link}


def _postable(item: Item, page: Page) -> dict[str, Any]:
    lasts_ms = _TEST_FIRING_FOR_MS if page.tone == "info" else _FIRING_FOR_MS
    return {**_alert(item, page), "endsAt": _time(item.closed_ms or page.at_ms + lasts_ms)}


class PagerDutyRoute(_Webhook):
    """Events API v2. Its key for each incident makes a repeat harmless."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        parts = urlsplit(self._address)
        if not parts.username:
            raise ValueError(
                'must be "pagerduty+https://ROUTING_KEY@events.pagerduty.com/v2/enqueue"'
            )
        self._key = Secret(unquote(parts.username))
        self._address = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()

    async def send(self, page: Page) -> SendResult:
        result: SendResult = Undelivered("refused", "the page holds no incident")
        for item in page.items:
            result = await self._post(self._address, self._event(item, page))
            if isinstance(result, Undelivered):
                break
        return result

    def _event(self, item: Item, page: Page) -> dict[str, object]:
        event: dict[str, object] = {"routing_key": self._key, "dedup_key": item.key}
        if not item.firing:
            return event | {"event_action": "resolve"}
        payload = {
            "summary": item.summary[:1_024],
            "source": socket.gethostname(),
            "severity": "info" if page.tone == "info" else "critical",
            "timestamp": _time(item.since_ms),
            "component": item.check,
            "class": item.code,
            "custom_details": {"text": item.text},
        }
        links = [{"href": page.link, "text": "Acknowledge in Midwatch"}] if page.link else []
        return event | {"event_action": "trigger", "payload": payload, "links": links}


def _time(at_ms: int) -> str:
    return instant(at_ms).isoformat(timespec="milliseconds").replace("+00:00", "Z")
