"""procrastinate: a job locked by its conversation. It keeps no results, so the job stores one."""

import asyncio
from contextlib import suppress
from importlib.metadata import version

import procrastinate

from benchmarks.speed.trial import REPLY, Message, Trial

_OPEN = "SELECT count(*) AS n FROM procrastinate_jobs WHERE status IN ('todo', 'doing')"
_DONE = """
    SELECT count(*) AS n FROM replies JOIN procrastinate_jobs USING (id)
    WHERE status = 'succeeded' AND text = %(text)s
"""


def run(trial: Trial) -> None:
    trial.settings["version"] = version("procrastinate")
    asyncio.run(_drive(trial))


async def _drive(trial: Trial) -> None:
    workers, senders = trial.options["workers"], trial.options["senders"]
    db = procrastinate.PsycopgConnector(
        conninfo=trial.database, min_size=workers + senders, max_size=workers + senders
    )
    app, stored = procrastinate.App(connector=db), asyncio.Semaphore(0)

    @app.task(name="answer", pass_context=True)
    async def answer(context: procrastinate.JobContext, conversation: str, text: str) -> None:
        row = {"id": context.job.id, "text": trial.agent(conversation, text)}
        await db.execute_query_async("INSERT INTO replies VALUES (%(id)s, %(text)s)", **row)
        stored.release()

    async def submit(message: Message) -> None:
        job = answer.configure(lock=message.conversation)
        await job.defer_async(conversation=message.conversation, text=message.text)

    async def send(sender: int) -> None:
        for message in trial.burst(sender, senders):
            await submit(message)

    async def finish(count: int) -> None:
        for _ in range(count):
            await stored.acquire()
        while (await db.execute_query_one_async(_OPEN))["n"]:
            await asyncio.sleep(0.001)

    async with app.open_async():
        await app.schema_manager.apply_schema_async()
        await db.execute_query_async("CREATE TABLE replies (id bigint PRIMARY KEY, text text)")
        async with db.pool.connection() as connection:
            trial.on_postgres(*await (await connection.execute(trial.POSTGRES)).fetchone())
        worker = asyncio.create_task(
            app.run_worker_async(
                concurrency=workers,
                fetch_job_polling_interval=trial.options["poll_ms"] / 1000,
                install_signal_handlers=False,
            )
        )
        for message in trial.warm_up():
            await submit(message)
            await finish(1)
        with trial.timed():
            await asyncio.gather(*map(send, range(senders)))
            await finish(trial.messages)
        for message in trial.singles():
            await submit(message)
            await stored.acquire()
        await finish(0)
        worker.cancel()
        with suppress(asyncio.CancelledError):
            await worker
        trial.check_stored((await db.execute_query_one_async(_DONE, text=REPLY))["n"])
