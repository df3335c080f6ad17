-- Written for SQLite. PostgreSQL gets the same text with its own type names.
-- Instants are UTC milliseconds, and flags are 0 or 1.

CREATE TABLE facts (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
) STRICT, WITHOUT ROWID;

-- The number of messages in each state; 'sequence', from which every seq, revision and fence is
-- drawn; and 'crashes', the starts in a row that found turns cut off.
CREATE TABLE counters (
    name  TEXT PRIMARY KEY,
    value INTEGER NOT NULL CHECK (value >= 0)
) STRICT, WITHOUT ROWID;

CREATE TABLE messages (
    seq          INTEGER PRIMARY KEY,
    id           TEXT NOT NULL UNIQUE,
    channel      TEXT NOT NULL,
    conversation TEXT NOT NULL,
    chat         TEXT NOT NULL,
    dedupe_key   TEXT,
    origin       TEXT NOT NULL,
    sender       TEXT NOT NULL,
    lane         TEXT NOT NULL,
    album        TEXT,
    merged_into  TEXT REFERENCES messages (id),
    digest       TEXT NOT NULL,
    received_at  INTEGER NOT NULL,
    state        TEXT NOT NULL CHECK (
        state = 'queued' OR state = 'running' OR state = 'delivering' OR state = 'held'
        OR state = 'answered' OR state = 'silent' OR state = 'merged' OR state = 'rejected'
        OR state = 'cancelled' OR state = 'failed'
    ),
    reason       TEXT,
    revision     INTEGER NOT NULL,
    attempts     INTEGER NOT NULL DEFAULT 0 CHECK (attempts >= 0),
    failures     INTEGER NOT NULL DEFAULT 0,
    crashes      INTEGER NOT NULL DEFAULT 0,
    told         INTEGER NOT NULL DEFAULT 0,  -- the sender has been told that it is waiting
    fence        INTEGER,
    fresh_at     INTEGER NOT NULL,            -- its age counts from here; a retry resets it
    head_at      INTEGER,                     -- since when it is first in its conversation
    due_at       INTEGER NOT NULL DEFAULT 0,  -- 0: at once, whatever the clock says
    closed_at    INTEGER,                     -- only closed messages are ever pruned
    envelope     TEXT NOT NULL,
    text         TEXT NOT NULL,
    CHECK ((state = 'running') = (fence IS NOT NULL)),
    CHECK (state <> 'running' OR head_at IS NOT NULL OR lane = 'relay'),  -- which has no lines
    CHECK (head_at IS NULL OR state = 'queued' OR state = 'running'),
    CHECK ((state = 'merged') = (merged_into IS NOT NULL)),
    CHECK ((closed_at IS NULL) = (
        state = 'queued' OR state = 'running' OR state = 'delivering' OR state = 'held'
        OR state = 'failed'
    )),
    CHECK (
        reason IS NOT NULL OR state = 'queued' OR state = 'running' OR state = 'delivering'
        OR state = 'answered' OR state = 'merged'
    )
) STRICT;

CREATE UNIQUE INDEX messages_dedupe ON messages (channel, dedupe_key) WHERE dedupe_key IS NOT NULL;
-- One head per conversation, and only a head can run.
CREATE UNIQUE INDEX messages_head ON messages (conversation) WHERE head_at IS NOT NULL;
CREATE INDEX messages_ready ON messages (lane, head_at) WHERE state = 'queued' AND head_at IS NOT NULL;
CREATE INDEX messages_line ON messages (conversation, seq) WHERE state = 'queued';
CREATE INDEX messages_delayed ON messages (due_at) WHERE due_at > 0;
CREATE INDEX messages_open ON messages (state, seq) WHERE closed_at IS NULL;
CREATE INDEX messages_conversation ON messages (conversation, seq);
CREATE INDEX messages_merged ON messages (merged_into) WHERE merged_into IS NOT NULL;

CREATE TABLE files (
    id         INTEGER PRIMARY KEY,
    message    TEXT NOT NULL REFERENCES messages (id),
    outbound   INTEGER NOT NULL,
    name       TEXT NOT NULL,
    media_type TEXT NOT NULL,
    handle     TEXT,  -- where its channel can fetch it
    data       BLOB,
    CHECK (handle IS NOT NULL OR data IS NOT NULL)
) STRICT;

CREATE INDEX files_message ON files (message);

CREATE TABLE sends (
    seq           INTEGER PRIMARY KEY,
    message       TEXT NOT NULL REFERENCES messages (id),
    notice        INTEGER NOT NULL,  -- our own words, and not part of the reply
    channel       TEXT NOT NULL,
    conversation  TEXT NOT NULL,
    chat          TEXT NOT NULL,
    state         TEXT NOT NULL CHECK (
        state = 'pending' OR state = 'sending' OR state = 'delivered' OR state = 'unknown'
        OR state = 'dead'
    ),
    in_line       INTEGER NOT NULL,  -- the outbox still has work to do on it
    head_at       INTEGER,           -- since when it is first in its chat
    due_at        INTEGER NOT NULL DEFAULT 0,
    fence         INTEGER,
    tries         INTEGER NOT NULL DEFAULT 0,
    failing_since INTEGER,
    doubt_since   INTEGER,           -- once a try may have arrived, every later one may repeat it
    insist        INTEGER NOT NULL DEFAULT 0,
    receipt       TEXT,
    error         TEXT,
    reply_to      TEXT NOT NULL,
    file          INTEGER REFERENCES files (id),
    layout        TEXT,
    text          TEXT NOT NULL,
    CHECK ((state = 'delivered') = (receipt IS NOT NULL)),
    CHECK ((state = 'sending') = (fence IS NOT NULL)),
    CHECK (state <> 'sending' OR head_at IS NOT NULL),
    CHECK (head_at IS NULL OR in_line = 1),
    CHECK (state = 'unknown' OR (in_line = 1) = (state = 'pending' OR state = 'sending')),
    CHECK (state <> 'dead' OR error IS NOT NULL)
) STRICT;

CREATE INDEX sends_message ON sends (message);
CREATE INDEX sends_file ON sends (file) WHERE file IS NOT NULL;
CREATE UNIQUE INDEX sends_head ON sends (channel, chat) WHERE head_at IS NOT NULL;
CREATE INDEX sends_ready ON sends (channel, head_at) WHERE head_at IS NOT NULL;
CREATE INDEX sends_line ON sends (channel, chat, seq) WHERE in_line = 1;

-- Chats to leave alone. The chat '' is the whole channel.
CREATE TABLE pauses (
    channel  TEXT NOT NULL,
    chat     TEXT NOT NULL,
    kind     TEXT NOT NULL CHECK (kind IN ('rest', 'limit', 'parked')),
    until_at INTEGER,
    reason   TEXT NOT NULL,
    PRIMARY KEY (channel, chat),
    CHECK ((kind = 'parked') = (until_at IS NULL))
) STRICT, WITHOUT ROWID;

-- starts and ends are offsets into everything that the conversation has ever held.
CREATE TABLE history (
    conversation TEXT NOT NULL,
    ends         INTEGER NOT NULL,
    starts       INTEGER NOT NULL,
    message      TEXT NOT NULL,
    sender_name  TEXT NOT NULL,
    quoted       TEXT NOT NULL,
    text         TEXT NOT NULL,
    reply        TEXT,
    PRIMARY KEY (conversation, ends)
) STRICT;

-- The agent's own name for a conversation, where the agent chose one.
CREATE TABLE sessions (
    conversation TEXT PRIMARY KEY,
    session      TEXT NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE clock_gaps (
    at        INTEGER NOT NULL,
    length_ms INTEGER NOT NULL
) STRICT;

-- Entries up to and including the floor have been pruned.
CREATE TABLE chains (
    node       TEXT PRIMARY KEY,
    head_seq   INTEGER NOT NULL,
    head_hash  TEXT NOT NULL,
    head_at    INTEGER NOT NULL,
    floor_seq  INTEGER NOT NULL,
    floor_hash TEXT NOT NULL
) STRICT, WITHOUT ROWID;

-- A note is free text, which may quote a message. The chain holds only its hash, in detail.
CREATE TABLE journal (
    node    TEXT NOT NULL,
    seq     INTEGER NOT NULL,
    at      INTEGER NOT NULL,
    event   TEXT NOT NULL,
    message TEXT,
    detail  TEXT NOT NULL,
    hash    TEXT NOT NULL,
    note    TEXT,
    PRIMARY KEY (node, seq)
) STRICT, WITHOUT ROWID;

CREATE INDEX journal_message ON journal (message) WHERE message IS NOT NULL;
