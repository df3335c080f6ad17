-- A call to a model. It holds no key and no text of a prompt or a reply. NULL is "unknown".
CREATE TABLE model_calls (
    id             TEXT PRIMARY KEY,  -- begins with `at`
    at             INTEGER NOT NULL,
    ended_at       INTEGER,
    upstream       TEXT NOT NULL,
    model          TEXT NOT NULL,
    conversation   TEXT NOT NULL,
    lane           TEXT NOT NULL,
    message        TEXT,              -- the turn that made it, where that is ours
    request_bytes  INTEGER NOT NULL,
    outcome        TEXT NOT NULL
        CHECK (outcome IN ('open', 'ok', 'failed', 'abandoned', 'interrupted')),
    error          TEXT,
    input          INTEGER,
    cache_read     INTEGER,
    cache_write    INTEGER,
    output         INTEGER,
    fresh          INTEGER,           -- added to the cache, or paid for again
    nano           INTEGER,           -- billionths of a dollar
    charged_nano   INTEGER NOT NULL,  -- against budgets: the reservation, until better is known
    charged_tokens INTEGER NOT NULL,
    CHECK ((outcome = 'open') = (ended_at IS NULL))
) STRICT, WITHOUT ROWID;

CREATE INDEX model_calls_open ON model_calls (id) WHERE outcome = 'open';
CREATE INDEX model_calls_message ON model_calls (message) WHERE message IS NOT NULL;

-- A call that paid again for what the cache should have held.
CREATE TABLE cache_misses (
    call   TEXT PRIMARY KEY REFERENCES model_calls (id),
    cause  TEXT NOT NULL,
    kind   TEXT NOT NULL,
    detail TEXT NOT NULL,
    tokens INTEGER NOT NULL,
    nano   INTEGER,
    was    INTEGER,  -- hashes of the part that changed
    became INTEGER
) STRICT;

-- The hashes, sizes and tool names of a prompt, with which later calls are compared.
CREATE TABLE prompts (
    call      TEXT PRIMARY KEY REFERENCES model_calls (id),
    continued INTEGER NOT NULL,
    shape     BLOB NOT NULL
) STRICT;

CREATE INDEX prompts_continued ON prompts (call) WHERE continued = 1;

-- The latest call that each hash leads to.
CREATE TABLE prompt_keys (
    key  INTEGER PRIMARY KEY,
    call TEXT NOT NULL
) STRICT;

CREATE INDEX prompt_keys_call ON prompt_keys (call);

-- What ended calls were charged. It outlives them, since retention may be shorter than a month.
CREATE TABLE spend (
    scope  TEXT NOT NULL,
    hour   INTEGER NOT NULL,  -- since 1970
    nano   INTEGER NOT NULL,
    tokens INTEGER NOT NULL,
    PRIMARY KEY (scope, hour)
) STRICT, WITHOUT ROWID;

CREATE INDEX spend_hour ON spend (hour);

-- Calls that were never made. They are only counted, so that a loop of them fills no disk.
CREATE TABLE refusals (
    hour    INTEGER NOT NULL,
    code    TEXT NOT NULL,
    subject TEXT NOT NULL,
    calls   INTEGER NOT NULL,
    last_at INTEGER NOT NULL,
    detail  TEXT NOT NULL,
    PRIMARY KEY (hour, code, subject)
) STRICT, WITHOUT ROWID;
