-- name: open_updates
SELECT {message_row}, u.update_id, u.expects, u.served, u.since, u.active_at, u.doubted_at,
    u.served_to, u.servings
FROM messages m JOIN updates u ON u.message = m.id WHERE m.closed_at IS NULL;

-- name: insert_update
INSERT INTO updates (message, update_id, expects, since, body)
VALUES (
    :message, :id,
    CASE WHEN :expects = 'perhaps' AND :direct = 1 AND EXISTS (
        SELECT 1 FROM served_chats WHERE chat = :chat
    ) THEN 'answer' ELSE :expects END,
    :now, :body
);

-- name: reset_update
UPDATE updates SET served = NULL, since = :now, active_at = NULL, doubted_at = NULL
WHERE message = :message;

-- name: updates_served
{open_updates} AND m.state = 'queued' AND m.channel = :channel AND u.served IS NOT NULL
ORDER BY m.seq;

-- A chat waits while it is not known whether an earlier message of its must be offered again.
-- name: updates_to_serve
SELECT m.id, u.update_id, u.body FROM messages m JOIN updates u ON u.message = m.id
WHERE m.closed_at IS NULL AND m.state = 'queued' AND m.channel = :channel AND m.chat NOT IN (
    SELECT r.chat FROM messages r JOIN updates d ON d.message = r.id
    WHERE r.closed_at IS NULL AND r.state = 'running' AND d.doubted_at > :doubted_after
) AND NOT (m.conversation IN (:halted))
ORDER BY m.seq LIMIT :limit;

-- name: set_served
UPDATE updates SET served = :served, served_to = :offset, servings = :servings WHERE message = :message;

-- name: set_handed
UPDATE updates SET since = :now WHERE message = :message;

-- name: doubt_updates
UPDATE updates SET doubted_at = :now WHERE message IN (
    SELECT id FROM messages WHERE closed_at IS NULL AND state = 'running' AND channel = :channel
);

-- name: set_active
UPDATE updates SET active_at = :now WHERE served IS NOT NULL AND message IN (
    SELECT id FROM messages WHERE closed_at IS NULL AND state IN ('queued', 'running') AND chat = :chat
);

-- name: updates_too_old
{open_updates} AND m.state = 'queued' AND m.channel = :channel AND m.fresh_at < :oldest
  AND u.served IS NULL
ORDER BY m.seq;

-- name: updates_to_tell
{open_updates} AND m.state IN ('queued', 'running') AND m.channel = :channel
  AND (m.state = 'queued' OR :away = 1) AND u.expects = 'answer' AND m.told = 0 AND u.since < :before
ORDER BY m.seq;

-- name: updates_to_judge
{open_updates} AND m.state = 'running' AND m.channel = :channel
  AND (u.since < :before OR u.doubted_at IS NOT NULL)
ORDER BY m.seq;

-- name: updates_astray
{open_updates} AND m.state IN ('queued', 'running') AND NOT (m.channel IN (:channels))
  AND EXISTS (SELECT 1 FROM updates)
LIMIT 200;

-- name: set_told
UPDATE messages SET told = :told
WHERE closed_at IS NULL AND state IN ('queued', 'running') AND lane = 'relay'
  AND conversation = :conversation AND told < :told;

-- name: relay_outlook
SELECT count(CASE WHEN m.state = 'queued' THEN 1 END),
    min(CASE WHEN m.state = 'queued' THEN u.since END),
    max(CASE WHEN m.state = 'running' THEN u.since END),
    max(CASE WHEN m.state = 'running' AND u.expects = 'answer' THEN u.since END),
    max(u.active_at)
FROM messages m JOIN updates u ON u.message = m.id
WHERE m.closed_at IS NULL AND m.state IN ('queued', 'running') AND m.channel = :channel;

-- A message that names no topic goes with every topic of its chat.
-- name: same_place
m.chat = :chat AND (m.conversation = :conversation OR m.conversation = m.chat OR :conversation = :chat);

-- name: updates_awaiting
{open_updates} AND m.state IN ('running', 'held') AND {same_place} AND u.served < :seq
ORDER BY m.seq;

-- name: served_since
SELECT 1 FROM messages m JOIN updates u ON u.message = m.id
WHERE m.conversation = :conversation AND m.revision > :revision AND u.served > :revision LIMIT 1;

-- name: answers_since
SELECT m.id, m.state, s.text, s.receipt
FROM messages m JOIN calls c ON c.message = m.id JOIN sends s ON s.message = m.id
WHERE m.seq > :served AND {same_place} AND c.answers = 1 AND m.state IN ('answered', 'delivering')
ORDER BY m.seq LIMIT 100;

-- name: set_served_chat
INSERT INTO served_chats (chat, at) VALUES (:chat, :now)
ON CONFLICT (chat) DO UPDATE SET at = excluded.at;

-- name: insert_call
INSERT INTO calls (message, digest, answers, changes, replied)
VALUES (:message, :digest, :answers, :changes, 0);

-- name: call_answers
SELECT answers FROM calls WHERE message = :message;

-- name: latest_call
SELECT c.answers, s.receipt, (SELECT min(provisional) FROM aliases a WHERE a.message = m.id)
FROM messages m JOIN calls c ON c.message = m.id JOIN sends s ON s.message = m.id
WHERE m.conversation = :conversation AND m.state <> 'rejected' AND c.changes IS NULL
ORDER BY m.seq DESC LIMIT 1;

-- Once the agent has moved on, by another call or after a while by a new update, it is no retry.
-- name: calls_unreplied
SELECT m.id, m.dedupe_key FROM calls c JOIN messages m ON m.id = c.message
WHERE c.replied = 0 AND c.digest = :digest AND m.conversation = :conversation
  AND m.received_at > :since AND m.state IN ('delivering', 'held', 'answered')
  AND NOT EXISTS (
    SELECT 1 FROM messages l JOIN calls later ON later.message = l.id
    WHERE l.conversation = :conversation AND l.seq > m.seq AND later.replied = 1
  ) AND (m.received_at > :just_now OR NOT EXISTS (
    SELECT 1 FROM messages l JOIN updates u ON u.message = l.id
    WHERE l.conversation = :conversation AND u.served > m.seq
  ))
ORDER BY m.seq;

-- name: calls_replaced
SELECT {message_row} FROM messages m JOIN calls c ON c.message = m.id
WHERE m.closed_at IS NULL AND m.state IN ('delivering', 'held', 'failed') AND m.chat = :chat
  AND c.changes = :changes;

-- name: set_replied
UPDATE calls SET replied = 1 WHERE message = :message;

-- name: line_is_stuck
SELECT 1 FROM sends
WHERE channel = :channel AND chat = :chat AND head_at IS NOT NULL AND failing_since IS NOT NULL
UNION ALL
SELECT 1 FROM pauses WHERE channel = :channel AND chat IN (:chats) AND until_at > :now;

-- name: outbound_files
SELECT name, data, media_type FROM files WHERE message = :message AND outbound = 1 ORDER BY id;

-- name: insert_alias
INSERT INTO aliases (provisional, message, place, chat) VALUES (:provisional, :message, :place, :chat)
ON CONFLICT (provisional) DO UPDATE
SET message = excluded.message, place = excluded.place, chat = excluded.chat, real_id = NULL;

-- name: aliases_of
SELECT provisional FROM aliases WHERE message = :message ORDER BY place;

-- name: fill_alias
UPDATE aliases SET real_id = :real_id WHERE message = :message AND place = :place;

-- name: aliases
SELECT a.provisional, a.chat, a.real_id, s.in_line FROM aliases a JOIN sends s ON s.message = a.message
WHERE a.provisional IN (:ids) OR a.real_id IN (:ids);

-- name: shift_updates
UPDATE updates
SET since = since + :length_ms, active_at = active_at + :length_ms,
    doubted_at = doubted_at + :length_ms
WHERE message IN (SELECT id FROM messages WHERE closed_at IS NULL);

-- name: prune_updates
DELETE FROM updates WHERE message IN (:ids);

-- name: prune_calls
DELETE FROM calls WHERE message IN (:ids);

-- name: prune_aliases
DELETE FROM aliases WHERE message IN (:ids);

-- name: prune_served_chats
DELETE FROM served_chats WHERE at < :cutoff;
