"""One module or folder for each chat platform: receive, send, read back.

`__all__` is what a channel in another package may rely on.
"""

from midwatch.channels.base import Arrival, ChannelSettings, ReadBackSettings, first_try_ms
from midwatch.channels.hearing import Hearing, Refused
from midwatch.channels.splitting import split_markdown
from midwatch.channels.web import CallFailed, Web
from midwatch.core.clock import Clock
from midwatch.core.config import Token, Url
from midwatch.core.errors import Hopeless
from midwatch.core.protocols import Channel, Inbox, ReadBack
from midwatch.core.work import (
    Address,
    Delivered,
    Envelope,
    Inbound,
    Part,
    Problem,
    RemoteFile,
    Seen,
    Send,
    Undelivered,
    Verdict,
)

__all__ = [
    "Address",
    "Arrival",
    "CallFailed",
    "Channel",
    "ChannelSettings",
    "Clock",
    "Delivered",
    "Envelope",
    "Hearing",
    "Hopeless",
    "Inbound",
    "Inbox",
    "Part",
    "Problem",
    "ReadBack",
    "ReadBackSettings",
    "Refused",
    "RemoteFile",
    "Seen",
    "Send",
    "Token",
    "Undelivered",
    "Url",
    "Verdict",
    "Web",
    "first_try_ms",
    "split_markdown",
]
