-- What the schema cannot enforce. Each "broken_" query finds one example, or nothing.

-- In the order of MESSAGE_STATES. GROUP BY would sort every message in memory.
-- name: count_states
SELECT count(*) FILTER (WHERE state = 'queued'), count(*) FILTER (WHERE state = 'running'),
    count(*) FILTER (WHERE state = 'delivering'), count(*) FILTER (WHERE state = 'held'),
    count(*) FILTER (WHERE state = 'answered'), count(*) FILTER (WHERE state = 'silent'),
    count(*) FILTER (WHERE state = 'merged'), count(*) FILTER (WHERE state = 'rejected'),
    count(*) FILTER (WHERE state = 'cancelled'), count(*) FILTER (WHERE state = 'failed')
FROM messages;

-- Finds nothing, but cannot run if one of the tables that no other check reads has gone.
-- name: broken_schema
SELECT '' FROM files, pauses, history, sessions, clock_gaps, calls, aliases, served_chats,
    schedules, delegations, hops, memories, notes, cursors, nodes, leases WHERE 1 = 0;

-- name: broken_line
SELECT 'message ' || m.id || ' is queued, but its conversation has no first message'
FROM messages m WHERE m.state = 'queued' AND m.closed_at IS NULL AND m.lane <> 'relay'
AND m.origin <> 'callback' AND NOT EXISTS (
    SELECT 1 FROM messages h WHERE h.conversation = m.conversation AND h.head_at IS NOT NULL
) LIMIT 1;

-- name: broken_update
SELECT 'message ' || m.id || ' waits for the agent, but its update is gone'
FROM messages m WHERE m.lane = 'relay' AND m.closed_at IS NULL AND NOT EXISTS (
    SELECT 1 FROM updates u WHERE u.message = m.id
) LIMIT 1;

-- name: broken_outbox
SELECT 'a part of message ' || s.message || ' is waiting, but its chat has no first send'
FROM sends s WHERE s.in_line = 1 AND NOT EXISTS (
    SELECT 1 FROM sends h WHERE h.channel = s.channel AND h.chat = s.chat AND h.head_at IS NOT NULL
) LIMIT 1;

-- name: broken_delivery
SELECT 'message ' || m.id || ' is being delivered, but has nothing left to send'
FROM messages m WHERE m.state = 'delivering' AND m.closed_at IS NULL AND NOT EXISTS (
    SELECT 1 FROM sends s WHERE s.message = m.id AND s.notice = 0 AND s.in_line = 1
) LIMIT 1;

-- In two parts, so that the usual message costs one look into an index: those with no send at
-- all, and those with a send that is not a delivered reply.
-- name: broken_receipt
SELECT 'message ' || m.id || ' is answered, but lacks a receipt'
FROM messages m WHERE m.state = 'answered' AND NOT EXISTS (
    SELECT 1 FROM sends s WHERE s.message = m.id
)
UNION ALL
SELECT 'message ' || m.id || ' is answered, but lacks a receipt'
FROM sends odd CROSS JOIN messages m
WHERE (odd.notice <> 0 OR odd.receipt IS NULL) AND m.id = odd.message AND m.state = 'answered'
AND (odd.notice = 0 OR NOT EXISTS (SELECT 1 FROM sends s WHERE s.message = m.id AND s.notice = 0))
LIMIT 1;

-- name: broken_owner
SELECT 'message ' || s.message || ' is gone, but its replies are not'
FROM sends s WHERE NOT EXISTS (SELECT 1 FROM messages m WHERE m.id = s.message) LIMIT 1;
