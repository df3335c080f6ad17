-- These tables have a retention of their own, so a `message` may name one that is gone.
-- A `turn` is the fence of that message's lease.

CREATE TABLE policies (
    hash TEXT PRIMARY KEY,
    text TEXT NOT NULL
) STRICT;

CREATE TABLE decisions (
    seq          INTEGER PRIMARY KEY,
    id           TEXT NOT NULL UNIQUE,
    at           INTEGER NOT NULL,
    conversation TEXT NOT NULL,
    message      TEXT,
    turn         INTEGER,
    tool         TEXT NOT NULL,
    digest       TEXT NOT NULL,  -- of the conversation, the tool and its exact arguments
    policy       TEXT NOT NULL REFERENCES policies (hash),
    verdict      TEXT NOT NULL CHECK (verdict IN ('allow', 'deny', 'hold', 'repeat')),
    approval     TEXT,
    request      TEXT UNIQUE,    -- the caller's key, by which it may ask again
    inputs       TEXT NOT NULL,  -- JSON: all that it rests on
    ruling       TEXT NOT NULL   -- JSON: what each rule said
) STRICT;

CREATE INDEX decisions_message ON decisions (message) WHERE message IS NOT NULL;
CREATE INDEX decisions_policy ON decisions (policy);

-- A call that was allowed, under its decision's seq and id. It is written before the call is made.
CREATE TABLE effects (
    seq          INTEGER PRIMARY KEY,
    id           TEXT NOT NULL UNIQUE,
    at           INTEGER NOT NULL,
    conversation TEXT NOT NULL,
    message      TEXT,
    turn         INTEGER,
    tool         TEXT NOT NULL,
    digest       TEXT NOT NULL,
    once         INTEGER NOT NULL,  -- it must not be repeated
    key          TEXT,
    state        TEXT NOT NULL CHECK (state IN ('running', 'ok', 'failed', 'unknown')),
    due_at       INTEGER NOT NULL,  -- with no result by then, it is unknown
    error        TEXT,
    step         TEXT NOT NULL,     -- JSON: as later rules see it in `history`
    result       TEXT,              -- JSON, where it is kept for a repeat
    CHECK (key IS NULL OR once = 1),
    CHECK (state <> 'unknown' OR once = 1)
) STRICT;

CREATE UNIQUE INDEX effects_key ON effects (key) WHERE key IS NOT NULL AND state <> 'failed';
CREATE INDEX effects_conversation ON effects (conversation, seq);
CREATE INDEX effects_open ON effects (digest) WHERE state = 'running' OR state = 'unknown';

-- What each effect that has not failed adds to a total, in millionths.
CREATE TABLE tallies (
    bucket TEXT NOT NULL,
    effect INTEGER NOT NULL REFERENCES effects (seq),
    micros INTEGER NOT NULL CHECK (micros >= 0),
    PRIMARY KEY (bucket, effect)
) STRICT;

CREATE INDEX tallies_effect ON tallies (effect);

-- Under the id of the decision that asked for it.
CREATE TABLE approvals (
    id           TEXT PRIMARY KEY,
    conversation TEXT NOT NULL,
    message      TEXT,
    turn         INTEGER,
    tool         TEXT NOT NULL,
    digest       TEXT NOT NULL,
    state        TEXT NOT NULL
        CHECK (state IN ('pending', 'approved', 'refused', 'used', 'expired')),
    expires_at   INTEGER NOT NULL,
    lasts_ms     INTEGER NOT NULL,
    by_chat      INTEGER NOT NULL,  -- an approver was sent the whole of it
    approver     TEXT,
    via          TEXT,
    answered_at  INTEGER,
    CHECK (state IN ('pending', 'expired') OR approver IS NOT NULL)
) STRICT;

CREATE INDEX approvals_digest ON approvals (digest);
CREATE UNIQUE INDEX approvals_open ON approvals (digest) WHERE state = 'pending' OR state = 'approved';

-- Only on PostgreSQL. Beside SQLite they are files, which need no lock. '' is every conversation.
CREATE TABLE halts (
    conversation TEXT PRIMARY KEY,
    at           INTEGER NOT NULL,
    reason       TEXT NOT NULL
) STRICT;
