"""A Hermes home, with the rows and files that Hermes Agent 0.19.0 was seen to write."""

import hashlib
import json
import os
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import apsw

from tests.support.checks import Watched

TABLES = """
CREATE TABLE sessions (id TEXT PRIMARY KEY, source TEXT NOT NULL, user_id TEXT, session_key TEXT,
    chat_id TEXT, system_prompt TEXT, parent_session_id TEXT, started_at REAL, ended_at REAL,
    end_reason TEXT);
CREATE TABLE messages (id INTEGER PRIMARY KEY AUTOINCREMENT, session_id TEXT NOT NULL,
    role TEXT NOT NULL, content TEXT, tool_calls TEXT, timestamp REAL NOT NULL, finish_reason TEXT,
    observed INTEGER DEFAULT 0, active INTEGER NOT NULL DEFAULT 1, compacted INTEGER DEFAULT 0);
"""
INDEXES = """
CREATE INDEX idx_messages_session ON messages(session_id, timestamp);
CREATE INDEX idx_sessions_source ON sessions(source);
CREATE INDEX idx_sessions_parent ON sessions(parent_session_id);
CREATE INDEX idx_sessions_session_key ON sessions(session_key, started_at DESC);
"""
LEDGER = """
CREATE TABLE IF NOT EXISTS delivery_obligations (obligation_id TEXT PRIMARY KEY, session_key TEXT,
    platform TEXT, chat_id TEXT, content TEXT, state TEXT, attempts INTEGER DEFAULT 0,
    created_at REAL, updated_at REAL, owner_pid INTEGER, last_error TEXT);
"""
RUNS = """
CREATE TABLE IF NOT EXISTS executions (id TEXT PRIMARY KEY, job_id TEXT, status TEXT,
    claimed_at TEXT, started_at TEXT, finished_at TEXT, error TEXT);
"""


def found(result, code):
    return [finding for finding in result.findings if finding.code == code]


def contents(home):
    return {
        path: path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest()
        for path in home.rglob("*")
    }


def start_ticks(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19])


def gone_pid():
    with subprocess.Popen(["true"]) as process:
        return process.pid


class Home:
    """Its gateway is the test's own process, and began a day ago."""

    def __init__(self, folder, clock, schema=TABLES + INDEXES):
        self.path, self.clock = folder / "hermes", clock
        self.path.mkdir()
        self.sql("PRAGMA journal_mode = wal;" + schema)
        self.starts = []
        self.start(ago=86_400)
        self.watched = self.watch()

    def watch(self, more=""):
        toml = f"kind = 'hermes'\nhome = '{self.path}'\n{more}"
        return Watched(self.path.parent, self.clock, toml)

    def at(self, ago=0):
        return self.clock.now_ms() / 1000 - ago

    def iso(self, ago=0):
        return datetime.fromtimestamp(self.at(ago), UTC).isoformat()

    def local(self, ago=0):
        return datetime.fromtimestamp(self.at(ago)).isoformat(" ", "milliseconds")  # noqa: DTZ006

    def write(self, name, value):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(value if isinstance(value, str) else json.dumps(value))

    def log(self, name, line, ago=0):
        (self.path / "logs").mkdir(exist_ok=True)
        with (self.path / "logs" / name).open("a") as file:
            file.write(f"{self.local(ago).replace('.', ',')} {line}\n")

    def sql(self, statement, *values, file="state.db"):
        (self.path / file).parent.mkdir(exist_ok=True)
        db = apsw.Connection(str(self.path / file))
        db.execute("PRAGMA synchronous = off")
        try:
            return db.execute(statement, values).fetchall()
        finally:
            db.close()

    def insert(self, table, file="state.db", **row):
        marks = ", ".join("?" * len(row))
        self.sql(
            f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})", *row.values(), file=file
        )

    def start(self, ago=0, beat=True):
        self.pid, self.started = os.getpid(), self.at(ago)
        self.starts.append(self.started - 1)
        self.write("gateway-starts.log", "".join(f"{at!r}\n" for at in self.starts))
        self.write("gateway.pid", {"pid": self.pid, "start_time": start_ticks(self.pid)})
        self.state()
        if beat:
            self.beat()

    def state(self, busy=0, state="connected", ago=0, **said):
        platforms = {"telegram": {"state": state, "updated_at": self.iso(ago), **said}}
        record = {"pid": self.pid, "gateway_state": "running", "active_agents": busy}
        self.write("gateway_state.json", record | {"platforms": platforms})

    def beat(self):
        beat = {"pid": self.pid, "updated_at": self.iso(), "start_time": self.started}
        self.write("state/gateway.heartbeat", beat)

    def kill(self):
        self.pid = gone_pid()
        self.write("gateway.pid", {"pid": self.pid, "start_time": 1})
        self.beat()

    def forget_gateway(self):
        for file in (*self.path.glob("gateway*"), self.path / "state/gateway.heartbeat"):
            file.unlink()

    async def after(self, seconds):
        """The witness's next result, with a gateway that kept beating meanwhile."""
        self.clock.skip(seconds)
        self.beat()
        return await self.watched()

    def session(self, chat, name=None, source="telegram", **more):
        name = name or f"s{chat}"
        keys = {"session_key": f"agent:main:{source}:dm:{chat}", "chat_id": chat} if chat else {}
        self.insert("sessions", id=name, source=source, **keys, **more)
        return name

    def end(self, session, reason, ago=0):
        sql = "UPDATE sessions SET ended_at = ?, end_reason = ? WHERE id = ?"
        self.sql(sql, self.at(ago), reason, session)

    def say(self, session, role, content, ago=0, **more):
        row = {"role": role, "content": content, "timestamp": self.at(ago)}
        self.insert("messages", session_id=session, **row, **more)

    def call(self, session, tool="terminal", ago=0):
        calls = json.dumps([{"function": {"name": tool}}])
        self.say(session, "assistant", "", ago, finish_reason="tool_calls", tool_calls=calls)

    def exchange(self, session, ago=0, answer="Hello"):
        self.say(session, "user", "Hi", ago)
        self.say(session, "assistant", answer, ago, finish_reason="stop")
        self.say(session, "session_meta", None, ago)

    def reply(self, chat, state, text="Hello", ago=0, **more):
        self.sql(LEDGER)
        row = {"platform": "telegram", "chat_id": chat, "content": text, "state": state}
        times = {"created_at": self.at(ago), "updated_at": self.at(ago)}
        self.insert("delivery_obligations", **row, **times, **more)

    def route(self, chat, session, ago=0):
        entry = {"session_id": session, "updated_at": self.local(ago)}
        self.write(
            "sessions/sessions.json", {"_README": "", f"agent:main:telegram:dm:{chat}": entry}
        )

    def job(self, name="digest", ran=60, **more):
        """Hourly."""
        return {
            "id": name,
            "name": name,
            "enabled": True,
            "state": "scheduled",
            "schedule": {"kind": "interval", "minutes": 60},
            "created_at": self.iso(30 * 86_400),
            "last_run_at": self.iso(ran),
            "next_run_at": self.iso(ran - 3_600),
            "last_status": "ok",
        } | more

    def jobs(self, *jobs):
        self.write("cron/jobs.json", {"jobs": jobs})

    def run(self, job, status, ago, **more):
        self.sql(RUNS, file="cron/executions.db")
        ended = None if status in ("claimed", "running") else self.iso(ago)
        row = {"job_id": job, "status": status, "claimed_at": self.iso(ago), "finished_at": ended}
        self.insert("executions", "cron/executions.db", **row, **more)
