"""What a channel must remember across restarts. A cursor moves only with the messages it passes."""

from collections.abc import Mapping

from midwatch.core.errors import Unavailable
from midwatch.core.work import Accepted, Inbound
from midwatch.store import accept
from midwatch.store.tx import Tx

BEGAN = "midwatch/began"  # when the channel first ran
Moves = Mapping[str, str | None]  # None removes it


def of(tx: Tx, channel: str) -> dict[str, str]:
    return dict(tx.run("cursors_of", channel=channel))


def move(tx: Tx, channel: str, moves: Moves) -> None:
    for name, value in moves.items():
        if value is None:
            tx.run("remove_cursor", channel=channel, name=name)
        else:
            tx.run("set_cursor", channel=channel, name=name, value=value)


def accept_and_move(
    tx: Tx, batch: list[Inbound], channel: str, moves: Moves
) -> list[Accepted | Unavailable]:
    results = accept.accept(tx, batch)
    if all(isinstance(result, Accepted) for result in results):
        move(tx, channel, moves)
    return results
