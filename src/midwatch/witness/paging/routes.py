"""Which kind of route a URL names."""

from midwatch.core import config
from midwatch.witness.paging.apprise import AppriseRoute
from midwatch.witness.paging.page import Route
from midwatch.witness.paging.telegram import TelegramRoute
from midwatch.witness.paging.webhooks import AlertmanagerRoute, PagerDutyRoute


def parse(value: object) -> Route:
    """Raises ValueError, which never quotes the URL."""
    url = config.text(value)
    scheme, separator, rest = url.partition("://")
    if not separator or not rest or not url.isprintable():
        raise ValueError('must be a URL such as "ntfys://ntfy.sh/a-long-secret-topic"')
    kind, _, transport = scheme.lower().partition("+")
    if kind == "telegram":
        return TelegramRoute(url)
    if transport in ("http", "https") and kind == "alertmanager":
        return AlertmanagerRoute(url)
    if transport in ("http", "https") and kind == "pagerduty":
        return PagerDutyRoute(url)
    return AppriseRoute(url)
