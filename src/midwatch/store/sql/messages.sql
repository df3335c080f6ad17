-- name: message_row
m.seq, m.id, m.channel, m.conversation, m.chat, m.origin, m.envelope, m.state, m.reason, m.revision,
m.attempts, m.failures, m.crashes, m.told, m.fence, m.fresh_at, m.head_at, m.due_at, m.closed_at;

-- name: job_row
{message_row}, m.sender, m.lane, m.album, m.text,
(SELECT count(*) FROM files f WHERE f.message = m.id),
(SELECT coalesce(max(h.ends), 0) FROM history h WHERE h.conversation = m.conversation),
(SELECT s.session FROM sessions s WHERE s.conversation = m.conversation),
(SELECT count(*) FROM schedules o WHERE o.owner = m.conversation);

-- name: waiting
SELECT seq FROM messages WHERE conversation = :conversation AND state = 'queued' AND lane <> 'relay';

-- A callback stands aside until its conversation is idle, so that it holds up no chat by waiting.
-- name: line
{waiting} AND origin <> 'callback';

-- name: insert_message
INSERT INTO messages (
    seq, id, channel, conversation, chat, dedupe_key, origin, sender, lane, album, merged_into,
    digest, received_at, state, reason, revision, fresh_at, due_at, closed_at, envelope, text,
    head_at
) VALUES (
    :seq, :id, :channel, :conversation, :chat, :dedupe_key, :origin, :sender, :lane, :album,
    :merged_into, :digest, :received_at, :state, :reason, :revision, :fresh_at, :due_at, :closed_at,
    :envelope, :text,
    CASE WHEN :state = 'queued' AND :lane <> 'relay' AND :origin <> 'callback' AND NOT EXISTS (
        SELECT 1 FROM messages WHERE conversation = :conversation AND head_at IS NOT NULL
    ) THEN :received_at END
);

-- name: save_message
UPDATE messages
SET state = :state, reason = :reason, revision = :revision, attempts = :attempts,
    failures = :failures, crashes = :crashes, told = :told, fence = :fence, fresh_at = :fresh_at,
    head_at = :head_at, due_at = :due_at, closed_at = :closed_at
WHERE seq = :seq;

-- name: promote_message
UPDATE messages SET head_at = :now
WHERE seq = ({line} ORDER BY seq LIMIT 1) AND NOT EXISTS (
    SELECT 1 FROM messages WHERE conversation = :conversation AND head_at IS NOT NULL
);

-- name: by_keys
SELECT dedupe_key, id, state, digest FROM messages
WHERE channel = :channel AND dedupe_key IN (:keys) AND dedupe_key IS NOT NULL;

-- name: rows_by_id
SELECT {message_row} FROM messages m WHERE m.id IN (:ids);

-- name: rows_running
SELECT {message_row} FROM messages m
WHERE m.state = 'running' AND m.closed_at IS NULL AND m.fence > :after_fence AND m.lane <> 'relay';

-- name: rows_in_line
SELECT {message_row} FROM messages m WHERE m.seq IN ({waiting})
UNION ALL
SELECT {message_row} FROM messages m
WHERE m.conversation = :conversation AND m.head_at IS NOT NULL AND m.state = 'running';

-- name: rows_too_old
SELECT {message_row} FROM messages m
WHERE m.seq IN ({waiting}) AND m.fresh_at < :oldest ORDER BY m.seq;

-- name: conversations_too_old
SELECT conversation FROM messages
WHERE head_at IS NOT NULL AND state = 'queued' AND fresh_at < :oldest
    AND NOT (origin IN (:ageless))
LIMIT :limit;

-- name: rows_to_tell
SELECT {message_row} FROM messages m
WHERE m.head_at IS NOT NULL AND m.told = 0 AND m.origin = 'person' AND m.lane = 'chat'
  AND m.head_at <= CASE WHEN m.state = 'queued' THEN :queued_since ELSE :running_since END
LIMIT :limit;

-- name: album_head
SELECT id FROM messages WHERE seq IN ({line}) AND album = :album AND attempts = 0
ORDER BY seq LIMIT 1;

-- name: delay_message
UPDATE messages SET due_at = :due_at WHERE id = :id;

-- name: album_captions
SELECT text FROM messages WHERE merged_into = :id AND merged_into IS NOT NULL ORDER BY seq;

-- name: recent_origins
SELECT origin, received_at FROM messages
WHERE conversation = :conversation AND state <> 'rejected' AND origin <> 'post'
  AND origin <> 'callback'
ORDER BY seq DESC LIMIT :limit;

-- name: due_jobs
SELECT {job_row} FROM messages m
WHERE m.lane = :lane AND m.state = 'queued' AND m.head_at IS NOT NULL AND m.due_at <= :now
  AND NOT (m.crashes > 0 AND m.attempts >= :last) AND NOT (m.conversation IN (:halted))
  AND {can_run}
ORDER BY m.head_at LIMIT :limit;

-- name: can_run
(:agent_up = 1 OR m.origin IN ('command', 'child', 'chore', 'memory'));

-- name: due_callbacks
SELECT {job_row} FROM messages m
WHERE m.state = 'queued' AND m.origin = 'callback' AND m.due_at <= :now
  AND NOT (m.conversation IN (:halted)) AND NOT EXISTS (
    SELECT 1 FROM messages h WHERE h.conversation = m.conversation AND h.head_at IS NOT NULL
  )
ORDER BY m.seq LIMIT :limit;

-- name: due_suspect
SELECT {job_row} FROM messages m
WHERE m.due_at > 0 AND m.due_at <= :now AND m.crashes > 0 AND m.attempts >= :last
  AND m.head_at IS NOT NULL AND m.lane IN (:lanes) AND NOT (m.conversation IN (:halted))
  AND {can_run} AND NOT EXISTS (
    SELECT 1 FROM messages r
    WHERE r.state = 'running' AND r.closed_at IS NULL AND r.crashes > 0 AND r.attempts > :last
  )
ORDER BY m.due_at LIMIT 1;

-- Of the messages that were put off: the first to fall due, and the first that is not due yet.
-- name: ready
state = 'queued' AND head_at IS NOT NULL;

-- The next two times that something is due; whether callbacks wait; and whether work does, by lane.
-- name: outlook
SELECT (SELECT min(due_at) FROM messages WHERE due_at > 0),
       (SELECT min(due_at) FROM messages WHERE due_at > 0 AND due_at > :now),
       EXISTS (SELECT 1 FROM messages WHERE state = 'queued' AND origin = 'callback'),
       EXISTS (SELECT 1 FROM messages WHERE lane = 'chat' AND {ready}),
       EXISTS (SELECT 1 FROM messages WHERE lane = 'follow-up' AND {ready}),
       EXISTS (SELECT 1 FROM messages WHERE lane = 'scheduled' AND {ready}),
       EXISTS (SELECT 1 FROM messages WHERE lane = 'maintenance' AND {ready});

-- name: insert_file
INSERT INTO files (id, message, outbound, name, media_type, handle, data)
VALUES (:id, :message, :outbound, :name, :media_type, :handle, :data);

-- name: fill_file
UPDATE files SET data = :data WHERE id = :id;

-- name: inbound_files
SELECT message, id, name, media_type, handle, data FROM files
WHERE message IN (:ids) AND outbound = 0 ORDER BY id;

-- name: append_history
INSERT INTO history (conversation, ends, starts, message, sender_name, quoted, text, reply)
VALUES (:conversation, :ends, :starts, :message, :sender_name, :quoted, :text, :reply);

-- name: trim_history
DELETE FROM history WHERE conversation = :conversation AND starts < :cut AND ends < :ends;

-- name: forget_history
DELETE FROM history WHERE conversation = :conversation;

-- name: forget_session
DELETE FROM sessions WHERE conversation = :conversation;

-- name: history
SELECT message, text, reply, sender_name, quoted FROM history
WHERE conversation = :conversation AND ends > :cut AND starts >= :cut ORDER BY ends;

-- name: set_session
INSERT INTO sessions (conversation, session) VALUES (:conversation, :session)
ON CONFLICT (conversation) DO UPDATE SET session = excluded.session;

-- name: mark_told
UPDATE messages SET told = 1, revision = :revision WHERE id = :id;
