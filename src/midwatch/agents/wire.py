"""What the gateway and a worker say to each other: MessagePack, each frame after its length."""

import struct
from typing import Literal

import msgspec

from midwatch.core.types import Reply, Silence

LENGTH = struct.Struct(">I")


class Setup(msgspec.Struct, frozen=True):
    """The first frame to a worker. Every later one is a Turn."""

    target: str | None = None
    command: tuple[str, ...] = ()
    scratch: str = ""
    role: Literal["agent", "memory", "check"] = "agent"  # decides what `target` is called with
    humble: bool = False  # it gets only the processor time that nothing else wants


class Report(msgspec.Struct, frozen=True):
    """A worker's answer to each frame. stale: its code has changed on disk, so it did not run."""

    status: Literal["ok", "failed", "down", "stale"]
    error: str = ""
    reply: Reply | None = None
    silence: Silence | None = None


def frame(message: object) -> bytes:
    body = msgspec.msgpack.encode(message)
    return LENGTH.pack(len(body)) + body
