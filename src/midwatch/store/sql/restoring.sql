-- name: open_messages
SELECT id, conversation, state FROM messages WHERE closed_at IS NULL AND {of_interest} ORDER BY seq;

-- name: doubt_sends
UPDATE sends SET doubt_since = :now WHERE in_line = 1 AND doubt_since IS NULL;
