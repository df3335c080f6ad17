CREATE TABLE schedules (
    name       TEXT PRIMARY KEY,
    source     TEXT NOT NULL CHECK (source IN ('config', 'operator', 'agent', 'gateway')),
    owner      TEXT,              -- the conversation whose turn set it
    plan       TEXT NOT NULL,     -- JSON; '' if it has never had one that could be used
    settled_at INTEGER NOT NULL,  -- each occurrence up to here has a run, or a skip
    next_at    INTEGER,
    last_run   TEXT,
    state      TEXT NOT NULL CHECK (state IN ('active', 'broken', 'gone')),
    error      TEXT,
    CHECK ((source = 'agent') = (owner IS NOT NULL)),
    CHECK ((state = 'broken') = (error IS NOT NULL))
) STRICT;

CREATE INDEX schedules_due ON schedules (next_at) WHERE state = 'active' AND next_at IS NOT NULL;
CREATE INDEX schedules_owner ON schedules (owner) WHERE owner IS NOT NULL;
CREATE INDEX schedules_troubled ON schedules (name) WHERE state <> 'active' OR source = 'gateway';

-- Only those that are open. A row goes in the transaction that gives its parent the result.
CREATE TABLE delegations (
    child       TEXT PRIMARY KEY,  -- its conversation
    parent      TEXT NOT NULL,     -- likewise
    agent       TEXT NOT NULL,
    task        TEXT NOT NULL,     -- how it begins
    deadline_at INTEGER NOT NULL,
    stopped     INTEGER NOT NULL DEFAULT 0,
    callback    TEXT NOT NULL      -- JSON: the address, sender and envelope of the result
) STRICT;

CREATE INDEX delegations_parent ON delegations (parent);

-- How many errands have come of a message, at whatever remove.
CREATE TABLE hops (
    root TEXT PRIMARY KEY,
    used INTEGER NOT NULL,
    at   INTEGER NOT NULL
) STRICT;

-- read_to and ends are offsets, as in history.
CREATE TABLE memories (
    conversation TEXT PRIMARY KEY,
    read_to      INTEGER NOT NULL,
    ends         INTEGER NOT NULL,
    due_at       INTEGER,
    shown        INTEGER,  -- the seq of the notes that its turns are given
    last_run     TEXT,
    CHECK (read_to <= ends)
) STRICT;

CREATE INDEX memories_due ON memories (due_at) WHERE due_at IS NOT NULL;

CREATE TABLE notes (
    seq     INTEGER PRIMARY KEY,
    scope   TEXT NOT NULL,  -- a conversation, or the group that shares them
    version INTEGER NOT NULL,
    at      INTEGER NOT NULL,
    why     TEXT NOT NULL,
    text    TEXT NOT NULL,
    UNIQUE (scope, version)
) STRICT;

CREATE INDEX messages_callbacks ON messages (seq) WHERE state = 'queued' AND origin = 'callback';
CREATE INDEX messages_delivered_to ON messages (chat) WHERE channel = 'http' AND chat <> conversation;
