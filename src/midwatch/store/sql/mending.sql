-- For a SQLite store that was salvaged, and lacks some of its rows.

-- name: orphans
SELECT DISTINCT "table", rowid FROM pragma_foreign_key_check;

-- A part that was delivered is still a receipt without its file.
-- name: detach_lost_files
UPDATE sends SET file = NULL
WHERE state = 'delivered' AND file IS NOT NULL AND file NOT IN (SELECT id FROM files);

-- name: rows_open
SELECT {message_row} FROM messages m WHERE m.closed_at IS NULL ORDER BY m.seq;

-- name: rows_without_update
SELECT {message_row} FROM messages m
WHERE m.closed_at IS NULL AND m.lane = 'relay' AND m.id NOT IN (SELECT message FROM updates);

-- name: rows_without_reply
SELECT {message_row} FROM messages m
WHERE m.state = 'answered' AND m.id NOT IN (SELECT message FROM sends WHERE notice = 0);

-- name: waiting_chats
SELECT DISTINCT channel, chat FROM sends WHERE in_line = 1;

-- name: highest_numbers
SELECT coalesce(max(n), 0), (SELECT max(provisional) FROM aliases) FROM (
    SELECT max(seq, revision, coalesce(fence, 0)) AS n FROM messages
    UNION ALL SELECT max(seq, coalesce(fence, 0)) FROM sends
    UNION ALL SELECT id FROM files
    UNION ALL SELECT seq FROM claims
    UNION ALL SELECT served FROM updates
);

-- name: drop_entry
DELETE FROM journal WHERE node = :node AND seq = :seq;

-- Each with the last state that the journal gives it, and its conversation; where those are left.
-- name: vanished_messages
SELECT message, (
    SELECT substr(event, 9) FROM journal l
    WHERE l.message = j.message AND l.event LIKE 'message.%' ORDER BY seq DESC LIMIT 1
), max(detail ->> 'conversation')
FROM journal j WHERE message IS NOT NULL AND message NOT IN (SELECT id FROM messages)
  AND message NOT IN (
    SELECT each.value FROM journal, json_each(detail, '$.messages') each
    WHERE event IN ('store.pruned', 'store.lost')
  )
GROUP BY message;

-- name: vanished_claims
SELECT detail ->> 'claim' FROM journal WHERE event = 'claim.recorded'
EXCEPT SELECT id FROM claims
EXCEPT SELECT each.value FROM journal, json_each(detail, '$.claims') each
WHERE event IN ('claims.pruned', 'claims.lost');

-- name: states_not_journalled
SELECT id, state FROM messages m WHERE 'message.' || state <> (
    SELECT event FROM journal j
    WHERE j.message = m.id AND j.event LIKE 'message.%' ORDER BY seq DESC LIMIT 1
);
