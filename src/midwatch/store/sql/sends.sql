-- name: send_row
s.seq, s.message, s.notice, s.channel, s.conversation, s.chat, s.state, s.in_line, s.head_at,
s.due_at, s.fence, s.tries, s.failing_since, s.doubt_since, s.insist, s.receipt, s.error;

-- name: insert_send
INSERT INTO sends (
    seq, message, notice, channel, conversation, chat, state, in_line, receipt, reply_to, file,
    layout, text
) VALUES (
    :seq, :message, :notice, :channel, :conversation, :chat, :state, :in_line, :receipt, :reply_to,
    :file, :layout, :text
);

-- name: save_send
UPDATE sends
SET state = :state, in_line = :in_line, head_at = :head_at, due_at = :due_at, fence = :fence,
    tries = :tries, failing_since = :failing_since, doubt_since = :doubt_since, insist = :insist,
    receipt = :receipt, error = :error
WHERE seq = :seq;

-- name: promote_send
UPDATE sends SET head_at = :now
WHERE seq = (
    SELECT seq FROM sends WHERE channel = :channel AND chat = :chat AND in_line = 1
    ORDER BY seq LIMIT 1
) AND NOT EXISTS (
    SELECT 1 FROM sends WHERE channel = :channel AND chat = :chat AND head_at IS NOT NULL
);

-- name: send_by_seq
SELECT {send_row} FROM sends s WHERE s.seq = :seq;

-- name: sends_of
SELECT {send_row} FROM sends s WHERE s.message = :message ORDER BY s.seq;

-- name: sends_in_flight
SELECT {send_row} FROM sends s WHERE s.head_at IS NOT NULL AND s.fence > :after_fence;

-- name: sends_astray
SELECT {send_row} FROM sends s WHERE s.head_at IS NOT NULL AND NOT (s.channel IN (:channels))
LIMIT 200;

-- name: due_sends
SELECT {send_row}, s.reply_to, s.file, s.layout, s.text,
    (SELECT p.reason FROM pauses p
     WHERE p.channel = s.channel AND p.chat = s.chat AND p.kind = 'parked')
FROM sends s
WHERE s.channel = :channel AND s.head_at IS NOT NULL AND s.state <> 'sending' AND s.due_at <= :now
  AND NOT EXISTS (
    SELECT 1 FROM pauses p WHERE p.channel = s.channel AND p.chat IN (s.chat, '') AND p.until_at > :now
  )
ORDER BY s.head_at LIMIT :limit;

-- name: next_send_due
SELECT min(due_at) FROM sends WHERE head_at IS NOT NULL AND due_at > :now
UNION ALL
SELECT min(until_at) FROM pauses WHERE until_at > :now;

-- name: file_by_id
SELECT name, data, media_type FROM files WHERE id = :id AND data IS NOT NULL;

-- name: set_pause
INSERT INTO pauses (channel, chat, kind, until_at, reason)
VALUES (:channel, :chat, :kind, :until_at, :reason)
ON CONFLICT (channel, chat) DO UPDATE
SET kind = excluded.kind, until_at = excluded.until_at, reason = excluded.reason;

-- name: limited_chats
SELECT chat, until_at FROM pauses WHERE channel = :channel AND kind = 'limit' AND until_at > :now;

-- name: unpark
DELETE FROM pauses WHERE channel = :channel AND chat = :chat AND kind = 'parked' RETURNING chat;
