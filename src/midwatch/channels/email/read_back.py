"""The witness's view of a mailbox. Replies leave by SMTP, so it sees only what came in."""

import asyncio
from typing import Annotated

from midwatch.channels.base import ReadBackSettings
from midwatch.channels.email import servers, threads
from midwatch.channels.email.head import HEAD_BYTES, Head
from midwatch.channels.email.imap import Imap
from midwatch.core import config
from midwatch.core.clock import Clock
from midwatch.core.protocols import ReadBack
from midwatch.core.work import Seen


class EmailReadBackSettings(ReadBackSettings, frozen=True, kw_only=True):
    imap_url: Annotated[str, servers.url_of("imap")]
    user: config.Text
    password: servers.Password

    def url(self) -> str:
        return self.imap_url

    def build(self, clock: Clock) -> ReadBack:
        return EmailReadBack(servers.account(self.imap_url, self.user, self.password))


class EmailReadBack(ReadBack):
    sees_replies = False

    def __init__(self, account: servers.Account) -> None:
        self._account = account

    async def since(self, chat: str, since_ms: int) -> list[Seen]:
        earliest_ms = since_ms // 1000 * 1000  # a mail's time is in whole seconds
        found = {}
        async with Imap(self._account) as imap:
            await imap.select(chat, only_to_read=True)
            for uid in await imap.filed_since(earliest_ms):
                mail = _seen(await asyncio.to_thread(Head, *await imap.fetch(uid, HEAD_BYTES)))
                if mail.at_ms >= earliest_ms:
                    found[mail.id] = mail
        return sorted(found.values(), key=lambda each: each.at_ms)


def _seen(head: Head) -> Seen:
    is_ours = bool(threads.OUR_ID.fullmatch(head.own_id))
    return Seen(
        id=head.own_id if is_ours else head.key,
        at_ms=head.arrived_ms,
        sender=head.sender,
        by_person=not (is_ours or head.automatic),
        thread=threads.thread_of(head.references, head.key),
    )
