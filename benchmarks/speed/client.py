"""The cheapest load that we can make: plain sockets, kept alive, on one thread."""

import re
import select
import socket
from collections.abc import Generator, Iterable
from contextlib import ExitStack

from benchmarks.speed.trial import require

TOKEN = "benchmark"
_HEAD = b" HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer %s\r\n" % TOKEN.encode()
_POST = (
    b"POST /v1/messages%sContent-Type: application/json\r\n" % _HEAD
    + b"Idempotency-Key: %s\r\nContent-Length: %d\r\n\r\n%s"
)
_LENGTH = re.compile(rb"Content-Length: (\d+)", re.IGNORECASE)
_ID = re.compile(rb'"id": ?"([^"]+)"')
_WITHIN_S = 90

Script = Generator[bytes, bytes, None]  # yields a request, and is sent its response's body


def get(path: bytes) -> bytes:
    return b"GET %s%s\r\n" % (path, _HEAD)


def converse(name: str, count: int, reply: str, *, read_each: bool = False) -> Script:
    """Submits `count` messages, and reads the last one's reply. `name` must be a new one."""
    conversation, expected = name.encode(), b'"text":"%s"' % reply.encode()
    for number in range(count):
        body = b'{"conversation":"%s","text":"hello"}' % conversation
        accepted = yield _POST % (b"%s/%d" % (conversation, number), len(body), body)
        if read_each or number == count - 1:
            message = yield get(b"/v1/messages/%s?wait=60" % _ID.search(accepted)[1])
            if expected not in message.partition(b'"replies"')[2]:
                raise RuntimeError(f"not answered: {message!r}")


def play(port: int, scripts: Iterable[Script]) -> None:
    """All at once, each on a connection of its own."""
    with ExitStack() as stack:
        poll, playing = stack.enter_context(select.epoll()), {}
        for script in scripts:
            line = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            poll.register(line, select.EPOLLIN)
            playing[line.fileno()] = line, script, bytearray()
            line.sendall(next(script))
        while playing:
            require(bool(ready := poll.poll(_WITHIN_S)), "the gateway does not answer")
            for descriptor, _ in ready:
                line, script, received = playing[descriptor]
                require(bool(chunk := line.recv(65_536)), "the gateway hung up")
                received += chunk
                head, ended, body = received.partition(b"\r\n\r\n")
                if not ended or len(body) < int(_LENGTH.search(head)[1]):
                    continue
                if not head.startswith(b"HTTP/1.1 20"):
                    raise RuntimeError(f"the gateway answered {received.decode()}")
                received.clear()
                try:
                    line.sendall(script.send(body))
                except StopIteration:
                    poll.unregister(descriptor)
                    del playing[descriptor]
