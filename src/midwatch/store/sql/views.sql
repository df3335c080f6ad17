-- name: view_row
id, conversation, state, reason, text, channel, origin, sender, lane, attempts, merged_into,
received_at, seq, revision;

-- The gateway's own housekeeping is listed only when it needs a person.
-- name: of_interest
(origin <> 'chore' AND origin <> 'memory' OR state = 'failed' OR state = 'held');

-- name: views_by_id
SELECT {view_row} FROM messages WHERE id IN (:ids);

-- name: views_after
SELECT {view_row} FROM messages WHERE seq > :after AND state IN (:states) AND {of_interest}
ORDER BY seq LIMIT :limit;

-- name: open_views_after
SELECT {view_row} FROM messages WHERE state = :state AND closed_at IS NULL AND seq > :after
  AND {of_interest}
ORDER BY seq LIMIT :limit;

-- name: views_changed
SELECT {view_row} FROM messages WHERE conversation = :conversation AND revision > :after
UNION ALL
SELECT {view_row} FROM messages
WHERE chat = :conversation AND channel = 'http' AND chat <> conversation AND revision > :after
ORDER BY revision LIMIT :limit;

-- name: latest_seqs
SELECT seq FROM messages WHERE state IN (:states) AND {of_interest} ORDER BY seq DESC LIMIT :limit;

-- name: conversation_exists
SELECT 1 FROM messages WHERE conversation = :conversation AND channel = :channel LIMIT 1;

-- name: parts_of
SELECT message, notice, text, state, receipt, error, file FROM sends
WHERE message IN (:ids) ORDER BY seq;

-- name: file_infos
SELECT message, outbound, id, name, media_type, length(data) FROM files
WHERE message IN (:ids) ORDER BY id;

-- name: lane_waits
SELECT lane, state, count(*), min(head_at) FROM messages
WHERE head_at IS NOT NULL AND origin <> 'chore' AND origin <> 'memory'
  AND NOT (conversation IN (:halted))
GROUP BY lane, state;

-- The first message that has been put off, or has failed, and waits for another try.
-- name: longest_put_off
SELECT id, head_at, reason FROM messages
WHERE state = 'queued' AND head_at IS NOT NULL AND reason IS NOT NULL
  AND origin IN ('person', 'bot') AND NOT (conversation IN (:halted))
ORDER BY head_at LIMIT 1;

-- name: send_lines
SELECT channel, count(*), min(head_at), max(error) FROM sends WHERE head_at IS NOT NULL
GROUP BY channel;

-- name: parked_chats
SELECT chat, reason FROM pauses WHERE kind = 'parked' ORDER BY chat LIMIT 100;

-- name: unsettled_after
SELECT m.seq, m.id, m.conversation, m.reason,
    CASE WHEN m.fresh_at > m.received_at THEN m.fresh_at ELSE m.received_at END,
    EXISTS (SELECT 1 FROM sends s WHERE s.message = m.id AND s.notice = 0), m.origin
FROM messages m WHERE m.state = :state AND m.closed_at IS NULL AND m.seq > :after
  AND NOT (m.state = 'running' AND EXISTS (
    SELECT 1 FROM updates u WHERE u.message = m.id AND u.expects <> 'answer'
  ))
ORDER BY m.seq LIMIT :limit;

-- name: gate_waits
SELECT (SELECT count(*) FROM effects WHERE (state = 'running' OR state = 'unknown') AND state = 'unknown'),
       (SELECT count(*) FROM approvals WHERE (state = 'pending' OR state = 'approved') AND state = 'pending');

-- name: channel_messages
SELECT id, dedupe_key, state, chat FROM messages WHERE id > :after AND channel || '' = :channel
ORDER BY id LIMIT :limit;

-- name: channel_receipts
SELECT message, chat, receipt FROM sends WHERE message IN (:ids) AND receipt IS NOT NULL ORDER BY seq;
