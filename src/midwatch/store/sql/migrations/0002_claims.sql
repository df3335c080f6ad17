-- What an agent says that it has done. Whether that is so is the witness's to record.
CREATE TABLE claims (
    seq        INTEGER PRIMARY KEY,
    id         TEXT NOT NULL UNIQUE,
    dedupe_key TEXT UNIQUE,
    name       TEXT NOT NULL,
    text       TEXT NOT NULL,
    "values"   TEXT NOT NULL,  -- a JSON object
    at         INTEGER NOT NULL
) STRICT;

CREATE INDEX claims_name ON claims (name, seq);
