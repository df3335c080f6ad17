"""The messages in state.db. A session is waiting when the last row that counts is no answer.

Only that row needs judging: Hermes hands every earlier question to the model along with the next
one, so an answer covers all the questions since the answer before it.
"""

import json
from typing import Literal, NamedTuple

import apsw
from msgspec import Struct
from msgspec.structs import replace

from midwatch.core.secrets import excerpt
from midwatch.homes.hermes.layout import Layout
from midwatch.homes.tables import select
from midwatch.homes.values import instant_ms, text

NOT_CHATS = ("cli", "tui", "desktop", "acp", "local", "cron", "subagent", "curator", "tool")
_MOST_ASKS = 10
_NEAR_ROWS = 40
_UNINDEXED_TURN_ROWS = 5_000

# Rows in the user's role that nobody expects an answer to: Hermes's own notes, and commands.
_NOTES = (
    "[Cron delivery:",
    "[IMPORTANT: MCP servers have been reloaded",
    "[CONTEXT COMPACTION",
    "[CONTEXT SUMMARY",
    "[Your active task list was preserved",
)
_IS_NOTE = " OR ".join(f"m.content LIKE '{note}%'" for note in _NOTES)
_COUNTS = f"""(coalesce(m.role, '') NOT IN ('session_meta', 'system', 'developer')
    AND m.active IS NOT 0
    AND (m.role IS NOT 'user' OR NOT coalesce(m.observed, 0) AND CASE unicode(m.content)
        WHEN unicode('[') THEN NOT ({_IS_NOTE})
        WHEN unicode('/') THEN substr(m.content, 2, instr(m.content || ' ', ' ') - 2)
            GLOB '*[^A-Za-z0-9_@-]*'
        ELSE 1 END))"""
_STAGE = """CASE
    WHEN m.role = 'user' THEN iif(m.content = '', 'resumed', 'asked')
    WHEN m.role = 'tool' THEN 'working'
    WHEN m.role IS NOT 'assistant' THEN 'foreign'
    WHEN m.finish_reason = 'error' THEN 'failed'
    WHEN m.tool_calls LIKE '%"clarify"%' THEN 'asking'
    WHEN m.finish_reason = 'tool_calls' OR m.tool_calls NOT IN ('', '[]', 'null') THEN 'tool'
    WHEN m.content = '(empty)' OR m.content LIKE '⚠️ No reply:%' THEN 'empty'
    WHEN coalesce(m.content, '') = '' THEN 'working'
    ELSE 'answered' END"""
_IS_CHAT = f"coalesce(s.source, '') NOT IN {NOT_CHATS}"
_NOT_A_JOBS = "NOT GLOB 'cron_*'"  # all that can be told of a session that has lost its row

Stage = Literal["asked", "resumed", "working", "asking", "tool", "empty", "failed", "foreign"]


class Head(NamedTuple):
    issued: int  # the highest id ever given out. Deleting rows does not lower it
    last_id: int
    last_session: str
    born_ms: int | None  # of the very first message, if that is still there


class Tail(NamedTuple):
    session: str
    id: int
    waiting: bool


class Ask(Struct, frozen=True, array_like=True):
    id: int
    at_ms: int  # 0 where its time is in no known form
    text: str


class Turn(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Questions that have no answer yet."""

    session: str
    source: str
    key: str = ""
    chat: str = ""
    user: str = ""
    asks: list[Ask]  # the first, and the latest few
    last_id: int
    stage: Stage
    moved_ms: int = 0  # the agent's last step, or a sub-agent's
    ended_ms: int | None = None
    end_reason: str = ""
    seen_id: int = 0  # the store's last message when `refresh` last looked


def head(db: apsw.Connection, layout: Layout) -> Head:
    newest = f"SELECT n, session_id FROM {layout.messages} ORDER BY n DESC LIMIT 1"
    last_id, session = next(select(db, newest), (0, ""))
    (born,) = next(select(db, f"SELECT timestamp FROM {layout.messages} WHERE n = 1"), (None,))
    issued = last_id
    if "sqlite_sequence" in layout.tables:
        (issued,) = next(
            select(db, "SELECT seq FROM sqlite_sequence WHERE name = 'messages'"), (0,)
        )
    return Head(max(issued, last_id), last_id, text(session), instant_ms(born))


def session_of(db: apsw.Connection, layout: Layout, message_id: int) -> str | None:
    found = list(select(db, f"SELECT session_id FROM {layout.messages} WHERE n = ?", message_id))
    return text(found[0][0]) if found else None


def started_ms(db: apsw.Connection, layout: Layout, sessions: list[str]) -> dict[str, int | None]:
    """When each one's row was made. Those that have none are left out."""
    sql = (
        f"SELECT id, started_at FROM {layout.sessions} WHERE id IN (SELECT value FROM json_each(?))"
    )
    return {text(name): instant_ms(at) for name, at in select(db, sql, json.dumps(sessions))}


def sources(db: apsw.Connection, layout: Layout, after: int) -> tuple[int, list[str]]:
    """The last session's rowid, and where the sessions past `after` came from."""
    (last,) = next(select(db, f"SELECT coalesce(max(n), 0) FROM {layout.sessions}"))
    if last == after:
        return last, []
    sql = f"SELECT DISTINCT source FROM {layout.sessions} s WHERE n > ? AND {_IS_CHAT}"
    found = select(db, sql, after if after < last else 0)
    return last, [text(source) for (source,) in found if source]


def tails_of_rows(db: apsw.Connection, layout: Layout, after: int, upto: int) -> list[Tail]:
    """Among these messages, the last that counts in each chat's session."""
    sql = f"""
        SELECT m.session_id, m.n, {_STAGE} <> 'answered'
        FROM (SELECT max(n) AS n FROM {layout.messages} m
              WHERE n > ? AND n <= ? AND {_COUNTS} GROUP BY +session_id) last
        CROSS JOIN {layout.messages} m ON m.n = last.n
        LEFT JOIN {layout.sessions} s ON s.id = m.session_id
        WHERE {_IS_CHAT} AND (s.id IS NOT NULL OR m.session_id {_NOT_A_JOBS})"""
    return [Tail(text(session), n, waiting) for session, n, waiting in select(db, sql, after, upto)]


def waiting_sessions(db: apsw.Connection, layout: Layout, after: int, upto: int) -> list[Tail]:
    """The same by sessions' rowids, through the index, which spares reading nearly every row."""
    names = f"SELECT s.id FROM {layout.sessions} s WHERE s.n > ? AND s.n <= ? AND +{_IS_CHAT}"
    return _waiting(db, layout, names, after, upto)


def waiting_orphans(
    db: apsw.Connection, layout: Layout, after: str, most: int
) -> tuple[list[Tail], str | None]:
    """The same for sessions that have lost their row, among the next few in the index of messages.
    Also gives the name to go on after, or None at the end."""
    following = f"SELECT min(session_id) FROM {layout.messages} WHERE session_id >"
    sql = f"""
        WITH RECURSIVE names(name) AS (SELECT ({following} ?1) UNION ALL
            SELECT ({following} name) FROM names WHERE name IS NOT NULL LIMIT ?2)
        SELECT max(name), count(name), json_group_array(name) FILTER (WHERE name {_NOT_A_JOBS}
            AND NOT EXISTS (SELECT 1 FROM {layout.sessions} WHERE id = name)) FROM names"""
    last, count, orphans = next(select(db, sql, after, most))
    tails = _waiting(db, layout, "SELECT value AS id FROM json_each(?)", orphans)
    return tails, text(last) if count == most else None


def _waiting(db: apsw.Connection, layout: Layout, names: str, *values: int | str) -> list[Tail]:
    messages = layout.messages
    sql = f"""
        WITH newest AS MATERIALIZED (
            SELECT s.id, (SELECT max(n) FROM {messages} WHERE session_id = s.id) AS n
            FROM ({names}) s)
        SELECT m.session_id, m.n FROM newest CROSS JOIN {messages} m ON m.n = coalesce(
            (SELECT n FROM {messages} m WHERE n BETWEEN newest.n - {_NEAR_ROWS} AND newest.n
             AND +session_id = newest.id AND {_COUNTS} ORDER BY n DESC LIMIT 1),
            (SELECT n FROM {messages} m
             WHERE n IN (SELECT n FROM {messages} WHERE session_id = newest.id) AND {_COUNTS}
             ORDER BY n DESC LIMIT 1))
        WHERE {_STAGE} <> 'answered'"""
    return [Tail(text(session), n, True) for session, n in select(db, sql, *values)]


def read_turn(db: apsw.Connection, layout: Layout, session: str, last_id: int) -> Turn | None:
    """None where nobody is waiting: a sub-agent's turn, or one that a restart began unasked."""
    sql = f"""
        SELECT s.source, coalesce(s.session_key, p.session_key), coalesce(s.chat_id, p.chat_id),
            s.user_id, p.id IS NOT NULL AND coalesce(p.end_reason, '') <> 'compression'
                AND coalesce(p.end_reason, '') <> 'branched'
                AND (s.session_key IS NULL OR coalesce(p.ended_at, p.end_reason) IS NULL)
        FROM {layout.sessions} s LEFT JOIN {layout.sessions} p ON p.id = s.parent_session_id
        WHERE s.id = ?"""
    found = list(select(db, sql, session)) or [("", "", "", "", False)]
    if found[0][-1]:
        return None
    steps = _since_last_answer(db, layout, session, last_id)
    asks = [ask for stage, ask in reversed(steps) if stage in ("asked", "foreign")]
    if not asks:
        return None
    source, key, chat, user = map(text, found[0][:-1])
    turn = Turn(
        session=session,
        source=source,
        key=key,
        chat=chat,
        user=user,
        asks=asks[:1] + asks[1:][-_MOST_ASKS:],
        last_id=steps[0][1].id,
        stage=steps[0][0],
        moved_ms=max((step.at_ms for stage, step in steps if stage != "asked"), default=0),
        seen_id=last_id,
    )
    return refresh(db, layout, turn, last_id)


def _since_last_answer(
    db: apsw.Connection, layout: Layout, session: str, last_id: int
) -> list[tuple[Stage, Ask]]:
    """Newest first."""
    own = f"n IN (SELECT n FROM {layout.messages} WHERE session_id = ?1)"
    sql = f"""
        SELECT n, {_STAGE}, timestamp, iif(role = 'user', substr(CAST(content AS BLOB), 1, 999), '')
        FROM {layout.messages} m WHERE {own if layout.indexed else "+session_id = ?1"}
        AND n <= ?2 AND {_COUNTS} ORDER BY n DESC"""
    if not layout.indexed:  # or a session's first turn would cost a walk through the whole table
        sql = sql.replace("n <= ?2", f"n BETWEEN ?2 - {_UNINDEXED_TURN_ROWS} AND ?2")
    steps = []
    for n, stage, at, said in select(db, sql, session, last_id):
        if stage == "answered":
            break
        steps.append((stage, Ask(n, instant_ms(at) or 0, excerpt(said or "", 120))))
    return steps


def refresh(db: apsw.Connection, layout: Layout, turn: Turn, last_id: int) -> Turn | None:
    """Follow what changes outside a turn's own rows, up to the store's message `last_id`.

    None once it is deleted or undone, has moved to a compressed session, or its chat has been
    answered in a newer session.
    """
    messages, sessions, after = layout.messages, layout.sessions, turn.seen_id
    sql = f"""SELECT s.ended_at, s.end_reason FROM {messages} m LEFT JOIN {sessions} s
              ON s.id = m.session_id WHERE m.n = ? AND m.session_id = ? AND m.active IS NOT 0"""
    if not (found := list(select(db, sql, turn.last_id, turn.session))):
        return None
    ended_ms, reason = instant_ms(found[0][0]), text(found[0][1])
    turn = replace(turn, ended_ms=ended_ms, end_reason=reason, seen_id=last_id)
    among = f"""FROM {messages} m WHERE m.n > ?1 AND m.session_id IN
                (SELECT id FROM {sessions} WHERE id <> ?2 AND {{}} = ?3)"""
    if reason == "compression":
        sql = f"SELECT 1 {among.format('parent_session_id')} LIMIT 1"
        if list(select(db, sql, turn.last_id, turn.session, turn.session)):
            return None
    if turn.ended_ms is not None and turn.key:
        sql = f"SELECT 1 {among.format('session_key')} AND {_STAGE} = 'answered' AND {_COUNTS}"
        if list(select(db, f"{sql} LIMIT 1", after, turn.session, turn.key)):
            return None
    if turn.stage == "tool":
        sql = f"SELECT max(timestamp) {among.format('parent_session_id')}"
        (child,) = next(select(db, sql, after, turn.session, turn.session))
        turn = replace(turn, moved_ms=max(turn.moved_ms, instant_ms(child) or 0))
    return turn
