"""Midwatch through its embedded API. Options: `turns` at once, `read_each`, and a `backlog`."""

import asyncio
from collections import deque
from pathlib import Path

import apsw

import midwatch
from benchmarks.speed import stores
from benchmarks.speed.trial import REPLY, SENDERS, Message, Trial, require


def run(trial: Trial) -> None:
    folder, backlog = Path(trial.folder), trial.options.get("backlog", 0)
    (folder / "gateway.toml").write_text(
        (f'database = "{trial.database}"\n' if trial.database else "")
        + f'listen = "127.0.0.1:0"\nlanes.chat = {trial.options.get("turns", SENDERS)}\n'
        + f"turns.backlog = {backlog + trial.total}\n"
    )
    before = stores.last_send(folder)
    asyncio.run(_drive(trial, folder))
    replies = stores.answered(folder, REPLY, trial.database, before)
    if backlog:
        kept = stores.ask(folder, "SELECT count(*) FROM messages")
        require(kept == backlog + trial.messages, f"{kept} messages are stored")
        require(replies >= trial.messages, f"only {replies} were answered")
    else:
        trial.check_stored(replies)
    require(not trial.figures["misordered"], "a conversation's turns were out of order")
    if not (trial.database or before or backlog):
        trial.settings["rows"] = stores.rows_each(folder)


async def _drive(trial: Trial, folder: Path) -> None:
    latest: deque[str] = deque(maxlen=SENDERS)
    may_answer, enough = asyncio.Event(), asyncio.get_running_loop().create_future()
    warm_up = [] if trial.options.get("backlog") else trial.warm_up()

    async def agent(turn: midwatch.Turn) -> str:
        await may_answer.wait()  # a backlog must not shrink before the time runs
        reply = trial.agent(turn.conversation, turn.text)
        latest.append(turn.message_id)
        if trial.turns == len(warm_up) + trial.messages:
            enough.set_result(list(latest))
        return reply

    async def read(message_id: str) -> None:
        require((await gateway.wait(message_id)).replies[0].text == REPLY, "a wrong reply")

    async def exchange(message: Message) -> None:
        await read(await gateway.submit(message.conversation, message.text, key=message.key))

    async def send(sender: int) -> None:
        for message in trial.burst(sender, SENDERS):
            if trial.options.get("read_each"):
                await exchange(message)
            else:
                await gateway.submit(message.conversation, message.text, key=message.key)

    async with midwatch.Gateway(agent, config=folder / "gateway.toml") as gateway:
        await gateway._parts.store.transact(lambda tx: _check_durability(trial, tx.db._db))
        may_answer.set()
        for message in warm_up:
            await exchange(message)
        with trial.timed():
            await asyncio.gather(*map(send, range(SENDERS)))
            await asyncio.gather(*map(read, await enough))
        for message in trial.singles():
            await exchange(message)


def _check_durability(trial: Trial, db) -> None:
    if trial.database:
        trial.on_postgres(*db.execute(trial.POSTGRES).fetchone())
    else:
        trial.on_sqlite(apsw.sqlite_lib_version(), *map(db.pragma, ("journal_mode", "synchronous")))
