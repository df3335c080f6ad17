-- name: gaps_latest_first
SELECT at, length_ms FROM clock_gaps ORDER BY at DESC;

-- Ids begin with the time of arrival, which keeps this off the young part of the table.
-- An album goes as one, with its first message.
-- name: prunable
SELECT m.id, m.state, m.conversation FROM messages m
WHERE m.id < :id_before AND m.closed_at < :cutoff AND m.merged_into IS NULL
  AND NOT EXISTS (SELECT 1 FROM sends s WHERE s.message = m.id AND s.in_line = 1)
ORDER BY m.id LIMIT :limit;

-- name: merged_into_any
SELECT id, state, conversation FROM messages WHERE merged_into IN (:ids) AND merged_into IS NOT NULL;

-- name: prune_sends
DELETE FROM sends WHERE message IN (:ids);

-- name: prune_files
DELETE FROM files WHERE message IN (:ids);

-- name: prune_messages
DELETE FROM messages WHERE id IN (:ids);

-- name: prune_history
DELETE FROM history WHERE conversation = :conversation
  AND NOT EXISTS (
    SELECT 1 FROM messages WHERE conversation = :conversation AND received_at >= :cutoff
  )
  AND NOT EXISTS (
    SELECT 1 FROM memories r
    WHERE r.conversation = :conversation AND r.read_to < r.ends AND :remembers = 1
      AND (r.due_at IS NOT NULL OR EXISTS (SELECT 1 FROM messages l WHERE l.id = r.last_run))
  );

-- name: memories_last_read_by
SELECT conversation FROM memories WHERE last_run IN (:ids);

-- Offsets begin again when a conversation's history has gone.
-- name: prune_memories
DELETE FROM memories WHERE conversation = :conversation
  AND NOT EXISTS (SELECT 1 FROM history WHERE conversation = :conversation);

-- name: prune_hops
DELETE FROM hops WHERE at < :cutoff;

-- name: prune_entries
DELETE FROM journal WHERE node = :node AND seq <= :seq;

-- name: set_floor
UPDATE chains SET floor_seq = :seq, floor_hash = :hash WHERE node = :node;

-- name: prune_gaps
DELETE FROM clock_gaps WHERE at < :cutoff;

-- name: prune_pauses
DELETE FROM pauses WHERE until_at < :cutoff;
