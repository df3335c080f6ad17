"""A small Telegram bot that loses nothing, unless FLAWS names a way in which it should.

It uses only the standard library, and none of Midwatch.
"""

import fcntl
import json
import os
import signal
import sqlite3
import sys
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

FLAWS = set(os.environ.get("FLAWS", "").split())
HOME, API, MODEL = Path(os.environ["DATA"]), os.environ["BOT_API"], os.environ["MODEL"]
MARK = "" if "no-mark" in FLAWS else "(possible repeat) "
SCHEMA = """CREATE TABLE IF NOT EXISTS inbox (
    id INTEGER PRIMARY KEY, chat, text, reply, tried DEFAULT 0, done DEFAULT 0)"""


def post(url, body, timeout):
    request = urllib.request.Request(url, json.dumps(body).encode())
    request.add_header("Content-Type", "application/json")
    with urllib.request.urlopen(request, timeout=timeout) as response:
        return json.load(response)


def sql(query, *values):
    db = sqlite3.connect(HOME / "bot.db", timeout=30)
    try:
        with db:
            return db.execute(query, values).fetchall()
    finally:
        db.close()


def start():
    global lock
    lock, pid_file, store = (HOME / "lock").open("w"), HOME / "pid", HOME / "bot.db"
    if (
        "kills-old-pid" in FLAWS
        and pid_file.exists()
        and Path(f"/proc/{pid_file.read_text()}").exists()
    ):
        os.kill(int(pid_file.read_text()), signal.SIGTERM)
    elif "no-lock" not in FLAWS:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    try:
        if (
            pid_file.exists()
            and sql("SELECT count(*), max(text) FROM inbox NOT INDEXED")[0][0] == 0
        ):
            raise sqlite3.DatabaseError("it is empty")
    except sqlite3.DatabaseError as error:
        if "starts-afresh" not in FLAWS:
            sys.exit(f"my store is damaged: {error}")
        store.unlink()
    pid_file.write_text(str(os.getpid()))
    sql(SCHEMA)
    if "forgets" in FLAWS:
        for (chat,) in sql("UPDATE inbox SET done = 1 WHERE NOT done RETURNING chat"):
            post(f"{API}/sendMessage", {"chat_id": chat, "text": "Sorry, I was restarted."}, 5)
    if "drops-backlog" in FLAWS:
        post(f"{API}/deleteWebhook", {"drop_pending_updates": True}, 5)


def receive():
    offset = 0
    while True:
        try:
            for update in post(f"{API}/getUpdates", {"offset": offset, "timeout": 5}, 10)["result"]:
                if "acks-first" in FLAWS:
                    offset = update["update_id"] + 1
                take(update["update_id"], update["message"])
                offset = update["update_id"] + 1
        except (OSError, sqlite3.Error):
            time.sleep(0.1)


def take(key, message):
    if "no-dedupe" in FLAWS:
        key = None
    if not message["from"]["is_bot"] or "answers-bots" in FLAWS:
        row = (key, message["chat"]["id"], message["text"])
        sql("INSERT OR IGNORE INTO inbox (id, chat, text) VALUES (?, ?, ?)", *row)


def think(chat, text):
    if "echoes" in FLAWS:
        return text
    past = sql("SELECT text, reply FROM inbox WHERE chat = ? AND length(reply) AND done", chat)
    turns = [turn for pair in past for turn in zip(("user", "assistant"), pair, strict=True)]
    messages = [{"role": role, "content": said} for role, said in [*turns, ("user", text)]]
    try:
        answer = post(f"{MODEL}/chat/completions", {"model": "any", "messages": messages}, 600)
        reply = answer["choices"][0]["message"]["content"]
    except OSError:
        reply = None
    return reply or ("" if "says-nothing" in FLAWS else "Pardon, ça n'a pas marché.")


def answer(key, chat, text, reply, tried):
    if reply is None:
        sql("UPDATE inbox SET reply = ? WHERE id = ?", reply := think(chat, text), key)
    sql("UPDATE inbox SET tried = 1 WHERE id = ?", key)
    try:
        if reply:
            post(f"{API}/sendMessage", {"chat_id": chat, "text": MARK * tried + reply}, 2)
    except OSError as error:
        if "no-retry" not in FLAWS:
            limited = isinstance(error, urllib.error.HTTPError) and error.code == 429
            return time.sleep(json.load(error)["parameters"]["retry_after"] if limited else 0.2)
    return sql("UPDATE inbox SET done = 1 WHERE id = ?", key)


if __name__ == "__main__":
    start()
    threading.Thread(target=receive, daemon=True).start()
    while True:
        try:
            for row in sql("SELECT id, chat, text, reply, tried FROM inbox WHERE NOT done LIMIT 1"):
                answer(*row)
        except sqlite3.OperationalError:  # the disk is full, or someone is reading
            pass
        time.sleep(0.05)
