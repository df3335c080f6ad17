"""The CPU time of one decision, with 20 rules and 50 earlier calls."""

import asyncio
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import msgspec

from midwatch.core.clock import Clock
from midwatch.core.rules import Rules
from midwatch.gate import policy, ruling
from midwatch.gate.gate import Gate
from midwatch.gate.settings import GateSettings
from midwatch.gate.wire import Ask, Outcome
from midwatch.store.database import database_for
from midwatch.store.gate import effects
from midwatch.store.store import Store

TARGET_MS = 1
RUNS = 300
# All 20 apply to the call and pass. Eight of them go through the whole history.
CONDITIONS = [
    "history.exists(h, h.tool == 'get' && h.ok && h.args.order == call.args.order)",
    "!history.exists(h, h.tool == 'cancel')",
    "call.args.amount > 0 && call.args.amount <= 500",
    "user_text.matches('(?i)^refund a[0-9]+$')",
    "totals.refunded < 1e9",
] * 4
POLICY = "".join(
    f'[[rules]]\nname = "r{n}"\nwhen = "call.tool == \'refund\'"\nrequire = "{condition}"\n'
    for n, condition in enumerate(CONDITIONS)
)
POLICY += '[totals.refunded]\nwhen = "call.tool == \'refund\'"\nadd = "call.args.amount"\n'
RESULT = {"status": "paid", "total": 99.5, "items": [{"sku": "S1", "name": "A chair"}] * 3}
ARGS = {"order": "A49", "amount": 25}


async def median_cpu_ms(once: Callable[[int], Awaitable[object]]) -> float:
    times = []
    for run in range(RUNS):
        began = time.process_time()
        await once(run)
        times.append((time.process_time() - began) * 1000)
    return statistics.median(times)


async def main(folder: Path) -> int:
    loaded = policy.parse(POLICY, folder)
    async with Store.open(database_for(folder, None), folder, Rules(), Clock()) as store:
        gate = Gate(GateSettings(policy=folder), loaded, {}, store)

        async def look_up(conversation: str, order: int) -> None:
            ask = Ask(tool="get", args={"order": f"A{order}"}, conversation=conversation)
            await gate.report((await gate.decide(ask, None)).id, Outcome(result=RESULT))

        for order in range(50):
            await asyncio.gather(*(look_up(f"c{run}", order) for run in range(RUNS)))
        seen = await store.transact(effects.recent, "c0")
        rows = await store.transact(lambda tx: effects.recalled(tx.flushed, seen))
        stored = msgspec.json.encode(rows)
        facts = ruling.Facts(tool="refund", args=ARGS, now=0, user_text="refund A49")

        async def in_memory(run: int) -> None:
            made = ruling.decide(loaded, facts, lambda: msgspec.json.decode(stored), lambda _: 0)
            assert (made.verdict, len(made.checks), len(rows)) == ("allow", 20, 50), made

        async def recorded(run: int) -> None:
            ask = Ask(tool="refund", args=ARGS, conversation=f"c{run}", user_text="refund A49")
            assert (await gate.decide(ask, None)).verdict == "allow"

        deciding, whole = await median_cpu_ms(in_memory), await median_cpu_ms(recorded)
    print(f"Deciding, from the history's JSON:          {deciding:.2f} ms of CPU")
    print(f"With the store's reads, record and commit:  {whole:.2f} ms of CPU")
    return 0 if deciding < TARGET_MS else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=".") as name:
        sys.exit(asyncio.run(main(Path(name).absolute())))
