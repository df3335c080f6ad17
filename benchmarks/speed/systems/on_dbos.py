"""DBOS: a workflow with no steps, whose output is the reply, on a queue partitioned by
conversation. With the option `unordered`, the queue has no partitions."""

import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib.metadata import version

from dbos import DBOS, SetEnqueueOptions, SetWorkflowID, WorkflowHandle
from dbos._dbos import _get_dbos_instance

from benchmarks.speed.trial import REPLY, Message, Trial, require


def run(trial: Trial) -> None:
    file, poll_s = f"{trial.folder}/dbos.db", trial.options["poll_ms"] / 1000
    ordered, senders = not trial.options.get("unordered"), trial.options["senders"]
    if not trial.database:
        with closing(sqlite3.connect(file)) as db:  # DBOS leaves it in the slower, default mode
            db.execute("PRAGMA journal_mode = wal")
    DBOS(
        config={
            "name": "speed",
            "system_database_url": trial.database or f"sqlite:///{file}",
            "enable_otlp": False,
            "log_level": "ERROR",
        }
    )

    @DBOS.workflow()
    def answer(conversation: str, text: str) -> str:
        return trial.agent(conversation, text)

    def submit(message: Message) -> WorkflowHandle[str]:
        partition = message.conversation if ordered else None
        with SetWorkflowID(message.key), SetEnqueueOptions(queue_partition_key=partition):
            return queue.enqueue(answer, message.conversation, message.text)

    def read(handle: WorkflowHandle[str]) -> None:
        require(handle.get_result(polling_interval_sec=poll_s) == REPLY, "a wrong reply")

    def send(sender: int) -> dict[str, WorkflowHandle[str]]:
        return {message.conversation: submit(message) for message in trial.burst(sender, senders)}

    DBOS.launch()
    try:
        _check_durability(trial)
        queue = DBOS.register_queue(
            "turns", partition_concurrency=1 if ordered else None, polling_interval_sec=poll_s
        )
        for message in trial.warm_up():
            read(submit(message))
        with trial.timed(), ThreadPoolExecutor(senders) as pool:
            for lasts in list(pool.map(send, range(senders))):
                for handle in lasts.values():
                    read(handle)
        before_s, poll_s = poll_s, trial.options["latency_poll_ms"] / 1000
        queue.set_polling_interval_sec(poll_s)
        time.sleep(1 + 10 * before_s)  # it comes down by a tenth at each poll
        for message in trial.singles():
            read(submit(message))
        trial.check_stored(sum(w.output == REPLY for w in DBOS.list_workflows(status="SUCCESS")))
    finally:
        DBOS.destroy()


def _check_durability(trial: Trial) -> None:
    trial.settings["version"] = version("dbos")
    with _get_dbos_instance()._sys_db.engine.connect() as db:
        if trial.database:
            trial.on_postgres(*db.exec_driver_sql(trial.POSTGRES).one())
        else:
            asked = (f"PRAGMA {name}" for name in ("journal_mode", "synchronous"))
            trial.on_sqlite(
                sqlite3.sqlite_version, *(db.exec_driver_sql(q).scalar() for q in asked)
            )
