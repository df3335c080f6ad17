"""A conversation with the agent. The store is its only record, so a reload loses nothing."""

import secrets

from midwatch.console.gateway.sources import Sources
from midwatch.console.visits import Page, Visit
from midwatch.core import limits
from midwatch.store import browsing

_DEFAULT = "web"
_MOST = 50


async def show(sources: Sources, visit: Visit) -> Page:
    limits.check_name("conversation", conversation := visit.text("conversation") or _DEFAULT)
    messages = await sources.store.read.view(browsing.chat, conversation, _MOST + 1)
    return Page(
        "gateway/chat",
        conversation=conversation,
        messages=messages[-_MOST:],
        has_earlier=len(messages) > _MOST,
        takes_turns=sources.intake.takes_turns,
        store=sources.store.id,
        key=secrets.token_hex(16),  # so that the form, sent twice, is one message
    )


async def send(sources: Sources, visit: Visit) -> str:
    await sources.intake.submit(
        visit.text("conversation") or _DEFAULT,
        visit.values.get("text", "").replace("\r\n", "\n"),
        key=visit.text("key") or None,
        attachments=(),
        sender="",
        bot=False,
        lane="chat",
    )
    return ""
