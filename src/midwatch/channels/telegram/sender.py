"""One try at one part, and what Telegram's answer means for it."""

from collections.abc import Callable
from typing import Any

from midwatch.channels.telegram import addresses, parts
from midwatch.channels.telegram.api import ApiError, BotApi
from midwatch.channels.telegram.receiver import Receiver
from midwatch.core.clock import Clock
from midwatch.core.types import Attachment
from midwatch.core.work import Delivered, Send, SendResult, Undelivered

_PHOTO_TYPES = ("image/jpeg", "image/png")
_PHOTO_BYTES = 10_000_000
_CHAT_IS_GONE = ("chat not found", "peer_id_invalid", "user is deactivated", "chat was deleted")
_NOT_THE_CONTENT = (*_CHAT_IS_GONE, "thread not found", "topic_closed", "topic_deleted")
_OUTAGE = (502, 503)  # any other failure may be of this one part, and may follow its arrival
_MOST_PACED_CHATS = 10_000
_MOST_UNANSWERED = 20  # while Telegram works otherwise; more would only flood the chat with copies


class _Pace:
    """Allows `burst` sends at once, and then one in each `interval_s`."""

    def __init__(self, interval_s: float, burst: int) -> None:
        self._interval_s = interval_s
        self._slack_s = interval_s * burst
        self._clear_at: dict[int, float] = {}

    def spend(self, key: int, now: float) -> float:
        """Count a send, and say how long the next one must wait."""
        self._clear_at[key] = max(self._clear_at.pop(key, now), now) + self._interval_s
        if len(self._clear_at) > _MOST_PACED_CHATS:
            del self._clear_at[next(iter(self._clear_at))]
        return max(self._clear_at[key] + self._interval_s - self._slack_s - now, 0)


class Failures:
    """What each failed try means for its part."""

    def __init__(self, is_reachable: Callable[[], bool]) -> None:
        self._is_reachable = is_reachable
        self._unanswered: dict[str, int] = {}  # by a part's key, until it gets an answer

    def forget(self, send: Send) -> None:
        self._unanswered.pop(send.key, None)

    def meaning(self, send: Send, error: ApiError) -> Undelivered:
        unanswered = self._unanswered.pop(send.key, 0) + 1
        if _may_count(error) and self._is_reachable():
            if unanswered >= _MOST_UNANSWERED:
                said = f"{unanswered} tries got no receipt, and each may have arrived"
                return Undelivered("held", f"{said}: {error}")
            self._unanswered[send.key] = unanswered
        return _meaning(error)


class Sender:
    def __init__(self, api: BotApi, clock: Clock, receiver: Receiver) -> None:
        self._api = api
        self._receiver = receiver
        self._failures = Failures(lambda: not receiver.problems())
        self._clock = clock
        # Telegram allows about 1 a second in a chat, 20 a minute in a group, 30 a second in all.
        self._private, self._group, self._overall = _Pace(1, 10), _Pace(4, 5), _Pace(1 / 28, 30)

    async def send(self, send: Send, mark: str | None) -> SendResult:
        if wait_s := self._overall.spend(0, self._clock.monotonic()):
            await self._clock.sleep(wait_s)
        target = addresses.target(send.address.conversation)
        if send.reply_to:
            reply = {"message_id": int(send.reply_to), "allow_sending_without_reply": True}
            target["reply_parameters"] = reply
        try:
            sent = await self._follow_migration(target, send, mark)
        except ApiError as error:
            if _may_count(error):
                await self._receiver.sound()
            return self._failures.meaning(send, error)
        self._failures.forget(send)
        if not isinstance(sent, dict) or type(sent.get("message_id")) is not int:
            return Undelivered("unknown", "Telegram said ok, but gave no message id")
        chat_id, _ = addresses.parse(send.address.conversation)
        pace = self._private if chat_id > 0 else self._group
        return Delivered(str(sent["message_id"]), pace.spend(chat_id, self._clock.monotonic()))

    async def _follow_migration(
        self, target: dict[str, object], send: Send, mark: str | None
    ) -> Any:
        try:
            return await self._send_part(target, send, mark)
        except ApiError as error:
            if not (moved_to := error.parameters.get("migrate_to_chat_id")):
                raise
            return await self._send_part({"chat_id": moved_to}, send, mark)

    async def _send_part(self, target: dict[str, object], send: Send, mark: str | None) -> Any:
        if send.part.attachment:
            return await self._send_file(target, send.part.attachment, mark)
        text, entities = parts.styled(send.part, mark)
        if entities:
            try:
                return await self._api.call(
                    "sendMessage", {**target, "text": text, "entities": entities}
                )
            except ApiError as error:
                if not blames_content(error):
                    raise
        return await self._api.call("sendMessage", {**target, "text": parts.plain(text, entities)})

    async def _send_file(
        self, target: dict[str, object], file: Attachment, mark: str | None
    ) -> Any:
        params = {**target, "caption": mark} if mark else target
        if file.media_type in _PHOTO_TYPES and len(file.data) <= _PHOTO_BYTES:
            try:
                return await self._api.call("sendPhoto", params, ("photo", file))
            except ApiError as error:  # an odd shape or format is still welcome as a document
                if not blames_content(error):
                    raise
        return await self._api.call("sendDocument", params, ("document", file))


def _may_count(error: ApiError) -> bool:
    is_outage = error.status in _OUTAGE or error.mentions(*(f"http {n}," for n in _OUTAGE))
    return error.may_have_arrived and not is_outage


def blames_content(error: ApiError) -> bool:
    """A 400 certainly sent nothing, so trying a plainer form cannot make a duplicate."""
    moved = "migrate_to_chat_id" in error.parameters
    return error.status == 400 and not moved and not error.mentions(*_NOT_THE_CONTENT)


def _meaning(error: ApiError) -> Undelivered:
    said = f"Telegram: {error}"
    if error.status == 429 or (error.wait_s and not error.may_have_arrived):
        return Undelivered("limited", said, error.wait_s or 5)
    if error.status == 403 or (error.status == 400 and error.mentions(*_CHAT_IS_GONE)):
        return Undelivered("unreachable", said)
    if error.status in (400, 413):
        return Undelivered("rejected", said)
    # A refused token lands here too: the operator can mend it, and then everything goes out.
    return Undelivered("unknown" if error.may_have_arrived else "refused", said, error.wait_s)
