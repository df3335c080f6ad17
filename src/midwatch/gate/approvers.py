"""Approvers in a chat: what they are sent, and how their answer is known."""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from midwatch.core.clock import spoken
from midwatch.core.secrets import redact
from midwatch.core.work import Address, Consent, Inbound, Part
from midwatch.gate.ruling import Facts, Ruling
from midwatch.store.gate.approvals import Approval

_PART_CHARS, _MOST_PARTS = 1_500, 4
_ANSWER = re.compile(r"\s*/(approve|refuse)[_ ]+([0-9a-f]{21})(?:@\w+)?\s*", re.I)


def shown(value: object) -> str:
    """On one line, with nothing invisible: the model wrote this, and may wish to mislead."""
    text = redact(_written(value))
    return "".join(
        json.dumps(char)[1:-1] if char != " " and unicodedata.category(char)[0] in "CZ" else char
        for char in text
    )


def hides(value: object) -> bool:
    """Whether `shown` leaves something out. The model can make anything look like a secret."""
    return redact(text := _written(value)) != text


def _written(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


class Chats:
    def __init__(self, chats: Mapping[str, Address]) -> None:
        """By approver."""
        self._chats = chats

    def requests(
        self, approval: Approval, facts: Facts, ruling: Ruling
    ) -> tuple[Sequence[Inbound], bool]:
        lasts = spoken(approval.lasts_ms / 1000)
        text = (
            f"Approval needed, by the rule {ruling.rule}, within {lasts}.\n"
            f"Tool: {shown(facts.tool)}\nFor: {shown(facts.context)}\nWith: "
        )
        args = shown(facts.args) if self._chats else ""
        fits = len(text + args) <= _PART_CHARS * _MOST_PARTS
        if is_whole := bool(args) and fits and not hides([facts.tool, facts.args]):
            text, last = text + args, f"/approve_{approval.id}\n/refuse_{approval.id}"
        else:
            text = f"{text[:_PART_CHARS]} more than can be shown here."
            last = f"See and answer {approval.id} with `midwatch approvals`."
        pieces = [text[at : at + _PART_CHARS] for at in range(0, len(text), _PART_CHARS)]
        parts = (*map(Part, pieces[:-1]), Part(f"{pieces[-1]}\n\n{last}"))
        posts = (
            Inbound(address=address, text=f"{text}\n\n{last}", origin="post", parts=parts)
            for address in dict.fromkeys(self._chats.values())
        )
        return list(posts), is_whole

    def recognise(self, inbound: Inbound) -> Inbound | None:
        """An answer is for the gate alone: the agent never sees it, even behind the relay."""
        is_private = inbound.origin == "person" and inbound.envelope.direct and not inbound.verdict
        if not (is_private and (said := _ANSWER.fullmatch(inbound.text))):
            return None
        for name, address in self._chats.items():
            if (address.channel, address.chat) == (inbound.address.channel, inbound.address.chat):
                consent = Consent(said[2].lower(), said[1].lower() == "approve", name, address.chat)
                return replace(inbound, consent=consent, update=None, lane="chat", files=())
        return None
