-- name: counters
SELECT name, value FROM counters;

-- name: set_counter
INSERT INTO counters (name, value) VALUES (:name, :value)
ON CONFLICT (name) DO UPDATE SET value = excluded.value;

-- name: fact
SELECT value FROM facts WHERE name = :name;

-- name: set_fact
INSERT INTO facts (name, value) VALUES (:name, :value)
ON CONFLICT (name) DO UPDATE SET value = excluded.value;

-- name: chains
SELECT node, head_seq, head_hash, head_at, floor_seq, floor_hash FROM chains ORDER BY node;

-- name: set_head
INSERT INTO chains (node, head_seq, head_hash, head_at, floor_seq, floor_hash)
VALUES (:node, :seq, :hash, :at, 0, '')
ON CONFLICT (node) DO UPDATE
SET head_seq = excluded.head_seq, head_hash = excluded.head_hash, head_at = excluded.head_at;

-- name: append_entry
INSERT INTO journal (node, seq, at, event, message, detail, hash, note)
VALUES (:node, :seq, :at, :event, :message, :detail, :hash, :note);

-- name: entries_after
SELECT node, seq, at, event, message, detail, hash, note FROM journal
WHERE node = :node AND seq > :after ORDER BY seq LIMIT :limit;

-- name: entries_of
SELECT node, seq, at, event, message, detail, hash, note FROM journal
WHERE message IN (:ids) AND message IS NOT NULL ORDER BY node, seq;

-- name: messages_to_audit
SELECT seq, id, state, text FROM messages
WHERE seq > :after ORDER BY seq LIMIT :limit;

-- name: sends_to_audit
SELECT seq, message, text FROM sends WHERE message IN (:ids);

-- name: stored_ids
SELECT id FROM messages WHERE id IN (:ids);

-- name: pruned_after
SELECT detail FROM journal
WHERE node = :node AND seq > :after AND event IN ('store.pruned', 'store.lost');

-- name: record_gap
INSERT INTO clock_gaps (at, length_ms) VALUES (:now, :length_ms);

-- name: shift_messages
UPDATE messages
SET head_at = head_at + :length_ms,
    due_at = CASE WHEN due_at > 0 THEN due_at + :length_ms ELSE 0 END
WHERE head_at IS NOT NULL;

-- name: shift_followers
UPDATE messages SET due_at = due_at + :length_ms WHERE due_at > 0 AND head_at IS NULL;

-- name: shift_sends
UPDATE sends
SET head_at = head_at + :length_ms,
    failing_since = failing_since + :length_ms,
    due_at = CASE WHEN due_at > 0 THEN due_at + :length_ms ELSE 0 END
WHERE head_at IS NOT NULL;

-- name: shift_pauses
UPDATE pauses SET until_at = until_at + :length_ms;
