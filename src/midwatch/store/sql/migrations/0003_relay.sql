-- A message in the lane 'relay', as the platform gave it, and how far the agent has come with it.
CREATE TABLE updates (
    message    TEXT PRIMARY KEY REFERENCES messages (id),
    update_id  INTEGER NOT NULL,
    expects    TEXT NOT NULL CHECK (expects IN ('answer', 'perhaps', 'nothing')),
    served     INTEGER,           -- from the sequence: since when it is in the reply to each poll
    served_to  INTEGER NOT NULL DEFAULT 0,  -- the offset of the latest such poll,
    servings   INTEGER NOT NULL DEFAULT 0,  -- and how many in a row have had that offset
    since      INTEGER NOT NULL,  -- when it came, and later when it was handed over
    active_at  INTEGER,           -- the agent's latest sign of work in its chat
    doubted_at INTEGER,           -- when the agent came back from a restart, with this unanswered
    body       TEXT NOT NULL
) STRICT;

-- A post that is one of the agent's own calls to the platform.
CREATE TABLE calls (
    message TEXT PRIMARY KEY REFERENCES messages (id),
    digest  TEXT NOT NULL,
    answers INTEGER NOT NULL,  -- it may be an answer: it is not one of the agent's notices
    changes TEXT,              -- what it edits; a later edit of the same replaces it
    replied INTEGER NOT NULL   -- the agent has heard what became of it
) STRICT;

CREATE INDEX calls_unreplied ON calls (digest) WHERE replied = 0;

-- The id that the agent was given for a message that the platform did not have yet.
CREATE TABLE aliases (
    provisional INTEGER PRIMARY KEY,
    message     TEXT NOT NULL REFERENCES messages (id),
    place       INTEGER NOT NULL,  -- within an album
    chat        TEXT NOT NULL,
    real_id     INTEGER
) STRICT;

CREATE UNIQUE INDEX aliases_message ON aliases (message, place);
CREATE INDEX aliases_real ON aliases (real_id);

-- Chats in which the agent has answered, and when it last did.
CREATE TABLE served_chats (
    chat TEXT PRIMARY KEY,
    at   INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
