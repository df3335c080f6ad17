"""An OpenClaw home, with rows as OpenClaw 2026.9.6 wrote them. Unused columns are left out."""

import itertools
import json
import os
from pathlib import Path

import apsw

from midwatch.core.clock import instant
from tests.support.checks import Watched

MAIN = "agent:main:main"  # which every direct chat shares, by default

SHARED = """
CREATE TABLE schema_meta (meta_key TEXT PRIMARY KEY, created_at INTEGER);
CREATE TABLE agent_databases (agent_id TEXT, path TEXT);
CREATE TABLE state_leases (scope TEXT PRIMARY KEY, heartbeat_at INTEGER, payload_json TEXT);
CREATE TABLE gateway_boot_lifecycle (pid, started_at_ms, completed_at_ms, outcome, startup_reason);
CREATE TABLE channel_ingress_events (queue_name, channel_id, status, lane_key, payload_json,
    received_at, attempts DEFAULT 0, last_error, failed_reason);
CREATE INDEX ingress ON channel_ingress_events (queue_name, status, received_at);
CREATE TABLE delivery_queue_entries (queue_name, id, status, channel, target, retry_count,
    last_error, entry_json, enqueued_at, failed_at);
CREATE INDEX delivery ON delivery_queue_entries (queue_name, status, enqueued_at);
CREATE TABLE plugin_state_entries (plugin_id, namespace, value_json, created_at);
CREATE INDEX listing ON plugin_state_entries (plugin_id, namespace, created_at);
CREATE TABLE cron_jobs (job_id PRIMARY KEY, name, enabled, job_json, state_json);
CREATE TABLE task_runs (runtime, source_id, ended_at, detail_json);
CREATE TABLE backup_runs (created_at, status);
PRAGMA user_version = 18;
"""
AGENT = """
CREATE TABLE schema_meta (meta_key TEXT PRIMARY KEY, created_at INTEGER);
CREATE TABLE session_nodes (session_key TEXT PRIMARY KEY, current_session_id TEXT, entry_json TEXT,
    updated_at INTEGER, status TEXT, archived_at INTEGER);
CREATE INDEX updated ON session_nodes (updated_at DESC);
CREATE INDEX current ON session_nodes (current_session_id);
CREATE TABLE transcript_events (session_id TEXT, seq INTEGER, event_json TEXT, created_at INTEGER,
    event_zstd BLOB, navigation_json TEXT, PRIMARY KEY (session_id, seq));
CREATE TABLE conversations (conversation_id TEXT PRIMARY KEY, channel TEXT, peer_id TEXT);
CREATE TABLE session_transcript_fts_content (id INTEGER PRIMARY KEY, c0, c1, c2, c3, c4);
CREATE TABLE session_transcript_fts_rows (id INTEGER PRIMARY KEY, session_id TEXT, message_id TEXT);
CREATE INDEX fts ON session_transcript_fts_rows (session_id, message_id);
CREATE TABLE session_transcript_archives (session_id TEXT);
CREATE TABLE transcript_rewrite_watermarks (session_id TEXT, updated_at INTEGER);
PRAGMA user_version = 23;
"""


def put(db, table, **row):
    values = [json.dumps(v) if isinstance(v, dict) else v for v in row.values()]
    marks = ", ".join("?" * len(row))
    db.execute(f"INSERT OR REPLACE INTO {table} ({', '.join(row)}) VALUES ({marks})", values)


class Home:
    """Its process is the test's own. Whatever is written takes a tenth of a second."""

    def __init__(self, folder, clock):
        self.path, self.clock = folder / "openclaw", clock
        self.shared_path = self.path / "state/openclaw.sqlite"
        self.agent_path = self.path / "agents/main/agent/openclaw-agent.sqlite"
        self.lock_path = self.path / "tmp/openclaw-1000/gateway.state.lock"
        self.shared = self.create(self.shared_path, SHARED)
        self.agent = self.create(self.agent_path, AGENT)
        listed = str(self.agent_path.relative_to(self.path))
        put(self.shared, "agent_databases", agent_id="main", path=listed)
        self._ids, self._entries = itertools.count(1), {}
        self.boot()
        self.watched = self.watcher()

    def watcher(self, more=""):
        return Watched(self.path.parent, self.clock, f'kind="openclaw"\nhome="openclaw"\n{more}')

    def create(self, path, schema):
        path.parent.mkdir(parents=True, exist_ok=True)
        db = apsw.Connection(str(path))
        db.execute(f"PRAGMA journal_mode = wal; PRAGMA synchronous = off; {schema}").fetchall()
        put(db, "schema_meta", meta_key="primary", created_at=self.now())
        return db

    def close(self):
        self.shared.close()
        self.agent.close()

    def now(self):
        self.clock.skip(0.1)
        return self.clock.now_ms()

    def boot(self, pid=None, port=None):
        pid = pid or os.getpid()
        ticks = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19])
        lock = {"pid": pid, "createdAt": instant(self.now()).isoformat(), "startTime": ticks}
        self.lock_path.parent.mkdir(parents=True, exist_ok=True)
        self.lock_path.write_text(json.dumps(lock | {"port": port}, indent=2) + "\n  ")
        put(self.shared, "gateway_boot_lifecycle", pid=pid, started_at_ms=self.now())
        self.wait(0)

    def wait(self, seconds):
        """With its heartbeat going on."""
        self.clock.skip(seconds)
        put(self.shared, "state_leases", scope="gateway-owner", heartbeat_at=self.clock.now_ms())

    def session(self, status, key=MAIN, **entry):
        entry = self._entries[key] = self._entries.get(key, {}) | entry
        row = {"entry_json": entry, "updated_at": self.now(), "status": status}
        put(self.agent, "session_nodes", session_key=key, current_session_id=f"id of {key}", **row)

    def write(self, role, text, key=MAIN, **message):
        seq, at, session_id = next(self._ids), self.now(), f"id of {key}"
        content = text if role == "user" else [{"type": "text", "text": text}] * bool(text)
        message = {"role": role, "content": content, "timestamp": at} | message
        event = {"type": "message", "id": f"event-{seq}", "message": message}
        row = {"event_json": event}
        if len(json.dumps(event)) >= 1024:
            outline = {k: message[k] for k in ("role", "idempotencyKey") if k in message}
            model = {k: message[k] for k in ("role", "stopReason", "timestamp") if k in message}
            parts = {"navigation": outline, "model": model | {"content": []}}
            navigation = {name: event | {"message": part} for name, part in parts.items()}
            row = {"event_zstd": b"\x28\xb5\x2f\xfd", "navigation_json": navigation}
        put(self.agent, "transcript_events", session_id=session_id, seq=seq, created_at=at, **row)
        names = {"session_id": session_id, "message_id": event["id"]}
        put(self.agent, "session_transcript_fts_rows", id=seq, **names)
        found = {"c0": text, "c1": session_id, "c2": event["id"], "c3": role, "c4": at}
        put(self.agent, "session_transcript_fts_content", id=seq, **found)
        return event["id"]

    def cache(self, chat, text, *, bot, reply_id=None):
        source = {"chat": {"id": chat}, "from": {"id": 4242 if bot else chat, "is_bot": bot}}
        value = {"sourceMessage": source | {"text": text}, "botUserId": 4242}
        if reply_id:
            value["promptContextProjection"] = {"transcriptMessageId": reply_id, "finalPart": True}
        namespace = "@retained." * (chat < 0) + "telegram.message-cache"
        row = {"namespace": namespace, "value_json": value, "created_at": self.now()}
        put(self.shared, "plugin_state_entries", plugin_id="telegram", **row)

    def queue(self, chat, text, status, **more):
        payload = None if status == "completed" else {"update": {"message": {"text": text}}}
        row = {"status": status, "lane_key": f"telegram:{chat}", "payload_json": payload} | more
        names = {"queue_name": '["telegram","default"]', "channel_id": "telegram"}
        put(self.shared, "channel_ingress_events", received_at=self.now(), **names, **row)

    def ask(self, chat, text="a question", key=MAIN, channel="telegram"):
        if channel == "telegram":
            self.queue(chat, text, "completed")
            self.cache(chat, text, bot=False)
        reference = f"conv-{channel}-{chat}"
        put(self.agent, "conversations", conversation_id=reference, channel=channel, peer_id=chat)
        context = {"channel": channel, "to": f"{channel}:{chat}"}
        self.session("running", key, delivery={"context": context}, pendingFinalDelivery=None)
        transport = {"channel": channel, "conversationRef": reference}
        origin = {"__openclaw": {"senderId": str(abs(chat)), "transport": transport}}
        self.write("user", text, key, idempotencyKey="channel-user:v1:0123", **origin)

    def answer(self, text="an answer", key=MAIN, status="done", **message):
        reply_id = self.write("assistant", text, key, **{"stopReason": "stop"} | message)
        self.session(status, key, endedAt=self.now())
        return reply_id

    def exchange(self, chat, question="a question", text="an answer", key=MAIN):
        self.ask(chat, question, key)
        self.cache(chat, text, bot=True, reply_id=self.answer(text, key))

    def lose(self, text, key=MAIN, state="unknown"):
        """The latest question is answered, and its send gets a 502."""
        self.answer(text, key)
        send, context = f"send-{next(self._ids)}", self._entries[key]["delivery"]["context"]
        trace = {"createdAt": self.now(), "context": context}
        final = trace | {"text": text, "deliveries": [{"id": send, "state": state}]}
        notice = {"pendingDeliveryNotice": trace | {"state": "owed"}} if state == "unknown" else {}
        self.session("done", key, pendingFinalDelivery=final, **notice)
        if state == "unknown":
            self.fail_send(send)

    def fail_send(self, id):
        row = {"id": id, "status": "failed", "retry_count": 1, "failed_at": self.now()}
        put(self.shared, "delivery_queue_entries", queue_name="outbound-prepared-v1", **row)

    def job(self, name, schedule, enabled=1, delivery=None, payload="agentTurn", **state):
        job = {"id": name, "schedule": schedule, "payload": {"kind": payload}, "delivery": delivery}
        job["createdAtMs"] = self.clock.now_ms() - 30 * 86_400_000
        row = {"name": name, "enabled": enabled, "job_json": job, "state_json": state}
        put(self.shared, "cron_jobs", job_id=name, **row)


def found(result):
    return sorted((finding.code, finding.subject) for finding in result.findings)
