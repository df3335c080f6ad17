"""Where a mail server is, and how the connection to it is protected."""

import ipaddress
import re
from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple
from urllib.parse import urlsplit

from midwatch.core import config
from midwatch.core.secrets import Secret

Security = Literal["tls", "starttls", "plain"]
_SCHEMES: dict[str, tuple[Security, int]] = {
    "imaps": ("tls", 993),
    "imap+starttls": ("starttls", 143),
    "imap": ("plain", 143),
    "smtps": ("tls", 465),
    "smtp+starttls": ("starttls", 587),
    "smtp": ("plain", 25),
}


class Account(NamedTuple):
    host: str
    port: int
    security: Security
    user: str
    password: str


def account(url: str, user: str, password: str) -> Account:
    parts = urlsplit(url)
    security, port = _SCHEMES[parts.scheme]
    return Account(parts.hostname or "", parts.port or port, security, user, password)


def _password(value: object) -> Secret:
    """Unlike a token it may hold spaces, as the app passwords that providers show do."""
    if not re.fullmatch("[ -~]+", found := Secret(config.text(value))):
        raise ValueError("must be in ASCII, on one line. Use an app password if yours is not.")
    return found


Password = Annotated[Secret, _password]


def url_of(protocol: Literal["imap", "smtp"]) -> Callable[[object], str]:
    def parse(value: object) -> str:
        url = config.text(value).rstrip("/")
        is_known = config.is_url(url, [each for each in _SCHEMES if each.startswith(protocol)])
        if not is_known or re.search("[/?#@]", url.partition("://")[2]):
            raise ValueError(
                f'must be such as "{protocol}s://mail.example.org" or '
                f'"{protocol}+starttls://mail.example.org", with at most a port after it'
            )
        if (parts := urlsplit(url)).scheme == protocol and not _is_loopback(parts.hostname or ""):
            raise ValueError(
                f"{protocol}:// would send the password unencrypted, and is only for loopback. "
                f"Write {protocol}s:// or {protocol}+starttls://"
            )
        return url

    return parse


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
