"""The token that acknowledges a page. It is short, since a Telegram button holds 64 bytes."""

import hmac

from midwatch.core.errors import NotFound
from midwatch.witness.board import Board

GOOD_FOR_MS = 30 * 86_400_000


def sign(key: bytes, page_id: str, board: Board) -> str:
    signed = f"{page_id} {board.pages[page_id].recipient} {board.own.born}"
    return f"{page_id}-{hmac.new(key, signed.encode(), 'sha256').hexdigest()[:32]}"


def page_of(key: bytes, token: str, board: Board) -> str:
    page_id = token.partition("-")[0]
    offered = token.encode(errors="replace")
    if page_id in board.pages and hmac.compare_digest(offered, sign(key, page_id, board).encode()):
        return page_id
    raise NotFound("this link is not valid, or is too old. Use `midwatch witness ack`.")
