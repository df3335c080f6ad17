-- For the console. Each reads a bounded number of rows, however large the store is.

-- name: newest
SELECT {view_row} FROM messages WHERE seq < :before ORDER BY seq DESC LIMIT :limit;

-- name: newest_open
SELECT {view_row} FROM messages WHERE state = :state AND closed_at IS NULL AND seq < :before
ORDER BY seq DESC LIMIT :limit;

-- name: newest_in
SELECT {view_row} FROM messages WHERE conversation = :conversation AND seq < :before
ORDER BY seq DESC LIMIT :limit;

-- What schedules have delivered to a conversation of the HTTP API.
-- name: newest_for
SELECT {view_row} FROM messages
WHERE chat = :conversation AND channel = 'http' AND chat <> conversation AND seq < :before
ORDER BY seq DESC LIMIT :limit;

-- name: replies_of
SELECT message, text FROM sends WHERE message IN (:ids) AND notice = 0;

-- name: in_doubt
SELECT message FROM sends WHERE head_at IS NOT NULL AND doubt_since IS NOT NULL LIMIT :limit;

-- name: lane_heads
SELECT {view_row} FROM messages WHERE head_at IS NOT NULL AND lane = :lane AND state = 'queued'
ORDER BY head_at LIMIT :limit;

-- name: model_calls_of
SELECT at, ended_at, upstream, model, outcome, error, input, cache_read, cache_write, output,
    c.nano, m.cause, m.detail, m.tokens
FROM model_calls c LEFT JOIN cache_misses m ON m.call = c.id
WHERE c.message = :message AND c.message IS NOT NULL ORDER BY c.id LIMIT :limit;

-- name: spend_by_day
SELECT hour / 24, {spend_sums} FROM spend WHERE scope = 'all' AND hour >= :first GROUP BY 1;

-- name: misses_by_day
SELECT c.at / 86400000, m.cause, CAST(SUM(m.tokens) AS BIGINT)
FROM cache_misses m JOIN model_calls c ON c.id = m.call WHERE m.call >= :first GROUP BY 1, 2;
