"""The `url` and `headers` of a check, and asking for them past any cache."""

import re
from collections.abc import Mapping
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from midwatch.core import config
from midwatch.core.secrets import Secret, excerpt
from midwatch.witness.checks import texts, web
from midwatch.witness.checks.probe import Fault

_SECRET_NAME = re.compile("auth|cookie|credential|key|pass|secret|session|sig|token", re.I)
_OUR_HEADERS = {"cache-control": "no-cache", "pragma": "no-cache", "user-agent": "midwatch"}


def address(value: object) -> str:
    """Unlike `config.url`, it may have a query, and keeps a final slash."""
    if not config.is_url(found := config.text(value)):
        raise ValueError('must be an address such as "https://example.org/status"')
    if re.search(r"\s", found):
        raise ValueError("holds a space. Write it as %20.")
    host = urlsplit(found).hostname or ""
    try:
        host.encode("idna")
    except UnicodeError:
        raise ValueError(f"{host!r} cannot be the name of a host") from None
    return found


def vet(url: str, headers: Mapping[str, str]) -> None:
    """Raise ValueError for what cannot be sent. From here on, its secrets are redacted."""
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise ValueError(f"headers: {name!r} cannot be the name of a header")
        if not value.strip() or not value.strip().isprintable():
            raise ValueError(f"headers.{name} is empty, or holds a line break")
        if name.lower() == "authorization" and "@" in urlsplit(url).netloc:
            raise ValueError("give a password in `url` or an Authorization header, not both")
    credentials(url, headers)


def credentials(url: str, headers: Mapping[str, str]) -> tuple[Secret, ...]:
    parts = urlsplit(url)
    pairs = [*headers.items(), *parse_qsl(parts.query)]
    found = [
        re.sub(r"^[A-Za-z]+ +", "", value.strip())  # without a scheme such as Bearer
        for name, value in pairs
        if _SECRET_NAME.search(name)
    ]
    found.append(unquote(parts.password or parts.username or ""))
    return tuple(Secret(value) for value in found if value)


def with_parameter(url: str, name: str, value: str) -> str:
    parts = urlsplit(url)
    kept = [pair for pair in parts.query.split("&") if pair and unquote(pair.split("=")[0]) != name]
    return parts._replace(query="&".join([*kept, urlencode({name: value})])).geturl()


async def get(
    url: str, headers: Mapping[str, str], within_s: float, *, redirects: bool = True
) -> web.Fetched:
    """Raises Fault where the machine is there and the server is not."""
    sent = _OUR_HEADERS | {name.lower(): value.strip() for name, value in headers.items()}
    try:
        return await web.fetch(url, within_s, headers=sent, redirects=redirects)
    except web.NoAnswer as error:
        raise Fault("no-answer", "its server gives no usable answer", str(error)) from None


def succeeded(got: web.Fetched) -> bool:
    return 200 <= got.status < 300


def text_of(got: web.Fetched) -> str:
    """Raises Fault for any status but 2xx."""
    text = texts.decode(got.body, got.charset)
    if not succeeded(got):
        evidence = f"{web.shown(got.url)} answered {got.status}: {excerpt(text) or 'no body'}"
        raise Fault("bad-status", f"it answers with status {got.status}", evidence)
    return text
