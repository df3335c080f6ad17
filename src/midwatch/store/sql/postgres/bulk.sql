-- The busiest writes, each as one statement for all its rows, which come as JSON in :rows.
-- Each does what the query of the same name does, one row at a time.

-- name: insert_message
INSERT INTO messages (
    seq, id, channel, conversation, chat, dedupe_key, origin, sender, lane, album, merged_into,
    digest, received_at, state, reason, revision, fresh_at, due_at, closed_at, envelope, text,
    head_at
)
SELECT seq, id, channel, conversation, chat, dedupe_key, origin, sender, lane, album, merged_into,
    digest, received_at, state, reason, revision, fresh_at, due_at, closed_at, envelope, text,
    CASE WHEN seq = min(seq) FILTER (
        WHERE state = 'queued' AND lane <> 'relay' AND origin <> 'callback'
    ) OVER (PARTITION BY conversation) AND (
        SELECT 1 FROM messages h WHERE h.conversation = v.conversation AND h.head_at IS NOT NULL
    ) IS NULL THEN received_at END
FROM json_populate_recordset(NULL::messages, CAST(:rows AS json)) v;

-- name: insert_send
INSERT INTO sends (
    seq, message, notice, channel, conversation, chat, state, in_line, receipt, reply_to, file,
    layout, text
)
SELECT seq, message, notice, channel, conversation, chat, state, in_line, receipt, reply_to, file,
    layout, text
FROM json_populate_recordset(NULL::sends, CAST(:rows AS json));

-- A message may have moved twice, and its latest revision is the one that stands. The last
-- condition keeps the planner from walking a table that it believes to be nearly empty.
-- name: save_message
WITH v AS (
    SELECT DISTINCT ON (seq) *
    FROM json_populate_recordset(NULL::messages, CAST(:rows AS json)) WITH ORDINALITY
    ORDER BY seq, ordinality DESC
)
UPDATE messages m
SET state = v.state, reason = v.reason, revision = v.revision, attempts = v.attempts,
    failures = v.failures, crashes = v.crashes, told = v.told, fence = v.fence,
    fresh_at = v.fresh_at, head_at = v.head_at, due_at = v.due_at, closed_at = v.closed_at
FROM v WHERE m.seq = v.seq AND m.seq = ANY(ARRAY(SELECT seq FROM v));

-- name: promote_message
UPDATE messages SET head_at = (SELECT CAST(CAST(:rows AS json) -> 0 ->> 'now' AS bigint))
WHERE seq = ANY(ARRAY(
    SELECT (
        SELECT seq FROM messages
        WHERE conversation = c.conversation AND state = 'queued' AND lane <> 'relay'
          AND origin <> 'callback'
        ORDER BY seq LIMIT 1
    )
    FROM json_to_recordset(CAST(:rows AS json)) AS c (conversation text)
    WHERE (
        SELECT 1 FROM messages h WHERE h.conversation = c.conversation AND h.head_at IS NOT NULL
    ) IS NULL
));

-- name: append_history
INSERT INTO history SELECT * FROM json_populate_recordset(NULL::history, CAST(:rows AS json));

-- name: insert_lease
INSERT INTO leases SELECT * FROM json_populate_recordset(NULL::leases, CAST(:rows AS json));

-- name: append_entry
INSERT INTO journal SELECT * FROM json_populate_recordset(NULL::journal, CAST(:rows AS json));
