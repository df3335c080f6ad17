"""The real code, each time without one of its safeguards, and the rule that must then break."""

import inspect
import textwrap
from typing import NamedTuple

from midwatch.channels.telegram.receiver import Receiver
from midwatch.gateway.dispatcher import Dispatcher
from midwatch.outbox.outbox import Outbox
from midwatch.store import accept, rows, sends, turns
from midwatch.store.sqlite import SqliteConnection
from midwatch.store.tx import Tx


class Mutant(NamedTuple):
    function: object
    old: str
    new: str
    rule: str

    def apply(self, monkeypatch):
        source, made = textwrap.dedent(inspect.getsource(self.function)), {}
        assert source.count(self.old) == 1, "the code has changed, and this mutant must follow it"
        exec(source.replace(self.old, self.new), self.function.__globals__, made)
        monkeypatch.setattr(self.function, "__code__", made[self.function.__name__].__code__)


MUTANTS = {
    "fsync": Mutant(SqliteConnection._configure_writer, '"full"', '"normal"', "lost"),
    # Without its fence a stale result meets the transition table, which stops the gateway.
    "turn's fence": Mutant(turns.settle, " or row.fence != job.fence", "", "alive"),
    "send's fence": Mutant(sends.settle, " and found[0].fence == send.fence", "", "alive"),
    "dedupe": Mutant(accept._store, '"dedupe_key": inbound.key', '"dedupe_key": None', "duplicate"),
    "storing before confirming": Mutant(Receiver._take, "raise result", "pass", "lost"),
    "repeat mark": Mutant(Outbox._try, "self._repeat_mark", "None", "duplicate"),
    "wait for every receipt": Mutant(
        sends._conclude, "reply_parts(tx, row.message)", "[row]", "outcome"
    ),
    "notice of failure": Mutant(rows.tell, 'row.origin != "person"', "True", "told"),
    "order of parts": Mutant(rows.add_sends, "in parts:", "in reversed(parts):", "order"),
    "end of a cancelled turn": Mutant(Dispatcher._end, "running.task.cancel()", "pass", "overlap"),
    "limit on attempts": Mutant(turns._give_back, "row.attempts >= ", "0 >= ", "attempts"),
    "journal's chain": Mutant(Tx.record, "head.hash if head else", '"" if head else', "journal"),
}
