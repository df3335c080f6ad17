"""A page, and what a route is."""

from typing import Literal

from msgspec import Struct

from midwatch.core.secrets import Secret
from midwatch.core.work import SendResult

SEND_WITHIN_S = 20
TEST_TITLE = "Test page"
_SECRET_PIECE_CHARS = 16


class Item(Struct, frozen=True, kw_only=True):
    """One incident on a page, for services that keep incidents of their own."""

    key: str  # the same on every page about it
    check: str
    code: str
    firing: bool
    summary: str
    text: str
    since_ms: int
    closed_ms: int | None = None


class Page(Struct, frozen=True, kw_only=True):
    recipient: str
    at_ms: int
    title: str
    body: str  # plain text
    tone: Literal["failure", "success", "info"]
    items: tuple[Item, ...] = ()
    token: str | None = None  # acknowledges it; None where there is nothing to acknowledge
    link: str | None = None


class Route:
    """One way to reach a person."""

    polls = False  # it reads the updates of its Telegram bot
    keeps_incidents = False  # each stays open there until it is told otherwise

    def __init__(self, url: str, shown: str, host: str | None, bot: str | None = None) -> None:
        self.url = url if url == shown else Secret(url)
        self.shown = shown  # holds no secret
        self.host = host  # of the service, where the URL tells
        self.bot = bot  # the id of its Telegram bot
        for piece in url.replace("?", "/").replace("&", "/").replace("=", "/").split("/"):
            if len(piece) >= _SECRET_PIECE_CHARS and piece not in shown:
                Secret(piece)

    def __repr__(self) -> str:
        return f"<route {self.shown}>"

    async def send(self, page: Page) -> SendResult:
        """One try. A receipt says only that the service accepted it."""
        raise NotImplementedError
