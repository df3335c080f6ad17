-- Both stay empty on SQLite, which has one gateway.

-- A gateway process. Its row goes when it stops, or when another finds it silent.
CREATE TABLE nodes (
    id           TEXT PRIMARY KEY,
    beat_at      INTEGER NOT NULL,
    steady_since INTEGER NOT NULL  -- since when it has missed no beat
) STRICT;

-- What each holds: the fence of a turn or send, the id of a model call, or a channel.
CREATE TABLE leases (
    token TEXT PRIMARY KEY,
    node  TEXT NOT NULL
) STRICT;

-- With these columns it is preferred to messages_conversation, which walks a whole conversation.
DROP INDEX IF EXISTS messages_line;
CREATE INDEX messages_line ON messages (conversation, seq, lane, origin) WHERE state = 'queued';
