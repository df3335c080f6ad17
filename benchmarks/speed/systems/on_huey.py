"""huey on SQLite: a task whose result is the reply, and its consumer's threads in this process."""

import sqlite3
import threading
from importlib.metadata import version

from huey import SqliteHuey, signals

from benchmarks.speed.trial import REPLY, Message, Trial, require


def run(trial: Trial) -> None:
    huey = SqliteHuey(filename=f"{trial.folder}/huey.db", fsync=True, timeout=60)
    asked = (f"PRAGMA {name}" for name in ("journal_mode", "synchronous"))
    found = [huey.storage.conn.execute(each).fetchone()[0] for each in asked]
    trial.on_sqlite(sqlite3.sqlite_version, *found)
    trial.settings["version"] = version("huey")
    done = threading.Semaphore(0)

    @huey.task()
    def answer(conversation: str, text: str) -> str:
        return trial.agent(conversation, text)

    @huey.signal(signals.SIGNAL_COMPLETE)  # it comes once the result is stored
    def completed(*_: object) -> None:
        done.release()

    def exchange(message: Message) -> None:
        result = answer(message.conversation, message.text)
        done.acquire()
        require(result.get(preserve=True) == REPLY, "a wrong reply")

    poll_s = trial.options["poll_ms"] / 1000
    consumer = huey.create_consumer(
        workers=trial.options["workers"], periodic=False, initial_delay=poll_s, max_delay=poll_s
    )
    consumer.start()
    try:
        for message in trial.warm_up():
            exchange(message)
        with trial.timed():
            for message in trial.burst():
                answer(message.conversation, message.text)
            for _ in range(trial.messages):
                done.acquire()
        for message in trial.singles():
            exchange(message)
    finally:
        consumer.stop(graceful=True)
    stored = map(huey.serializer.deserialize, huey.all_results().values())
    trial.check_stored(sum(reply == REPLY for reply in stored))
