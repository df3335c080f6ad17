"""One IMAP connection, and the few things that we ask of it."""

import re
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, Self, TypeVar

from imapclient import IMAPClient  # type: ignore[import-untyped]
from imapclient.exceptions import (  # type: ignore[import-untyped]
    CapabilityError,
    IMAPClientAbortError,
    IMAPClientError,
    IMAPClientReadOnlyError,
    LoginError,
)

from midwatch.channels.email.line import Line
from midwatch.channels.email.servers import Account
from midwatch.channels.hearing import Refused
from midwatch.core.clock import instant
from midwatch.core.errors import Unavailable, describe

T = TypeVar("T")

_SILENT_S = 60
_DAY_MS = 86_400_000
_AT_ONCE = 500
_PASSING = re.compile(r"\[(UNAVAILABLE|INUSE|LIMIT|SERVERBUG)\]|too many|try again", re.I)


class Fetched(NamedTuple):
    data: bytes
    filed_ms: int  # the server's INTERNALDATE


class Imap:
    """Every failure is an Unavailable."""

    def __init__(self, account: Account) -> None:
        self._account = account
        self._client: Any = None

    async def __aenter__(self) -> Self:
        self._line = Line()
        try:
            await self._ask(self._connect)
            await self._ask(self._log_in)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._line.close(self._client and self._client.socket(), self._hang_up)

    async def select(self, mailbox: str, *, only_to_read: bool = False) -> int:
        """Gives its UIDVALIDITY."""
        return await self._ask(self._select, mailbox, only_to_read)

    async def last_uid(self) -> int:
        return max(await self._search("UID", "*"), default=0)

    async def after(self, uid: int) -> list[int]:
        """`n:*` always takes in the last mail, even where that is below n."""
        return [each for each in await self._search("UID", f"{uid + 1}:*") if each > uid]

    async def since(self, at_ms: int) -> list[int]:
        """And some from before: a server compares whole days, in a zone of its own."""
        return await self._search("SINCE", instant(max(at_ms - _DAY_MS, 0)).date())

    async def filed_since(self, at_ms: int) -> list[int]:
        """Just those, for the price of asking when each was filed."""
        uids, found = await self.since(at_ms), dict[int, Any]()
        for start in range(0, len(uids), _AT_ONCE):
            some = uids[start : start + _AT_ONCE]
            found |= await self._ask(self._client.fetch, some, ["INTERNALDATE"])
        filed = ((uid, found.get(uid, {}).get(b"INTERNALDATE")) for uid in uids)
        return [uid for uid, at in filed if at is None or at.timestamp() * 1000 >= at_ms]

    async def fetch(self, uid: int, most_bytes: int) -> Fetched:
        """The start of a mail. It stays unread."""
        wanted = ["INTERNALDATE", f"BODY.PEEK[]<0.{most_bytes}>"]
        found = (await self._ask(self._client.fetch, [uid], wanted)).get(uid, {})
        data, filed = found.get(b"BODY[]<0>", found.get(b"BODY[]")), found.get(b"INTERNALDATE")
        if data is None or filed is None:
            raise Unavailable(f"the IMAP server listed mail {uid}, but did not hand it over")
        return Fetched(data, round(filed.timestamp() * 1000))

    async def mark_read(self, uid: int) -> None:
        await self._ask(lambda: self._client.add_flags([uid], [rb"\Seen"], silent=True))

    async def _search(self, *criteria: object) -> list[int]:
        return sorted(await self._ask(self._client.search, list(criteria)))

    async def _ask(self, call: Callable[..., T], *args: object) -> T:
        try:
            return await self._line.run(call, *args)
        except ssl.SSLCertVerificationError as error:
            raise Refused(
                f"the IMAP server's certificate is not trusted: {error.verify_message}. "
                "Check imap_url, or name your own authority in SSL_CERT_FILE"
            ) from None
        except CapabilityError:
            raise Refused("the IMAP server offers no STARTTLS. Check imap_url") from None
        except (OSError, ValueError, IMAPClientError) as error:
            raise Unavailable(f"IMAP at {self._account.host}: {describe(error)}") from None

    def _connect(self) -> None:
        host, port, security, *_ = self._account
        context = None if security == "plain" else ssl.create_default_context()
        self._client = IMAPClient(
            host, port, ssl=security == "tls", ssl_context=context, timeout=_SILENT_S
        )
        self._client.normalise_times = False
        self._client._imap.debug = 0  # or every mail is copied into a line for the debug log
        self._client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if security == "starttls":
            self._client.starttls(context)

    def _log_in(self) -> None:
        try:
            self._client.login(self._account.user, self._account.password)
        except LoginError as error:
            if _is_passing(error.__context__ or error):
                raise
            said = f"the IMAP server refused the login: {error}. Check user and password"
            raise Refused(said) from None

    def _select(self, mailbox: str, only_to_read: bool) -> int:
        try:
            return int(self._client.select_folder(mailbox, only_to_read)[b"UIDVALIDITY"])
        except IMAPClientError as error:
            if _is_passing(error) and not isinstance(error, IMAPClientReadOnlyError):
                raise
            raise Refused(f"cannot open {mailbox!r}: {error}. Check the mailbox's name") from None

    def _hang_up(self) -> None:
        if self._client:
            with suppress(OSError, IMAPClientError):
                self._client.logout()
            self._client.shutdown()


def _is_passing(error: BaseException) -> bool:
    return isinstance(error, IMAPClientAbortError) or bool(_PASSING.search(str(error)))
