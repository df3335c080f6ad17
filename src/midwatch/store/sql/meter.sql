-- name: open_model_call
INSERT INTO model_calls (
    id, at, upstream, model, conversation, lane, message, request_bytes, outcome,
    charged_nano, charged_tokens
) VALUES (
    :id, :at, :upstream, :model, :conversation, :lane, :message, :request_bytes, 'open',
    :nano, :tokens
);

-- name: charge_row
id, at, upstream, lane, conversation, charged_nano, charged_tokens;

-- name: model_call_outcome
SELECT outcome FROM model_calls WHERE id = :id;

-- name: open_model_calls
SELECT {charge_row} FROM model_calls WHERE outcome = 'open';

-- name: end_model_call
UPDATE model_calls
SET ended_at = :now, outcome = :outcome, error = :error, input = :input, cache_read = :cache_read,
    cache_write = :cache_write, output = :output, nano = :nano, charged_nano = :charged_nano,
    charged_tokens = :charged_tokens, fresh = :fresh
WHERE id = :id
RETURNING {charge_row};

-- name: insert_miss
INSERT INTO cache_misses (call, cause, kind, detail, tokens, nano, was, became)
VALUES (:call, :cause, :kind, :detail, :tokens, :nano, :was, :became);

-- name: insert_prompt
INSERT INTO prompts (call, continued, shape) VALUES (:call, 0, :shape);

-- name: continue_prompt
UPDATE prompts SET continued = 1 WHERE call = :call AND continued = 0;

-- name: set_prompt_key
INSERT INTO prompt_keys (key, call) VALUES (:key, :call)
ON CONFLICT (key) DO UPDATE SET call = excluded.call;

-- name: earlier_prompts
SELECT c.id, c.at, c.conversation, p.continued, p.shape, c.input, c.cache_read, c.cache_write
FROM model_calls c JOIN prompts p ON p.call = c.id
WHERE c.id IN (SELECT call FROM prompt_keys WHERE key IN (:keys))
ORDER BY c.id DESC;

-- name: add_spend
INSERT INTO spend (scope, hour, nano, tokens) VALUES (:scope, :hour, :nano, :tokens)
ON CONFLICT (scope, hour) DO UPDATE
SET nano = spend.nano + excluded.nano, tokens = spend.tokens + excluded.tokens;

-- name: spend_sums
CAST(COALESCE(SUM(nano), 0) AS BIGINT), CAST(COALESCE(SUM(tokens), 0) AS BIGINT);

-- name: spent
SELECT {spend_sums} FROM spend WHERE scope = :scope AND hour >= :first AND hour < :end;

-- name: spent_by_conversation
SELECT scope, {spend_sums} FROM spend
WHERE hour >= :first AND hour < :end AND scope LIKE :like GROUP BY scope;

-- name: dearest_hour
SELECT MAX(nano) FROM spend WHERE scope = 'all' AND hour >= :first AND hour < :end;

-- name: count_refusal
INSERT INTO refusals (hour, code, subject, calls, last_at, detail)
VALUES (:hour, :code, :subject, 1, :now, :detail)
ON CONFLICT (hour, code, subject) DO UPDATE
SET calls = refusals.calls + 1, last_at = excluded.last_at, detail = excluded.detail
RETURNING calls;

-- name: refusals_since
SELECT code, subject, calls, last_at, detail FROM refusals WHERE hour >= :first ORDER BY hour;

-- name: model_call_lines
SELECT at / 86400000, model, conversation, COUNT(*),
    COUNT(CASE WHEN outcome <> 'ok' THEN 1 END),
    COUNT(CASE WHEN output IS NULL THEN 1 END),
    COUNT(CASE WHEN input IS NOT NULL AND nano IS NULL THEN 1 END),
    CAST(COALESCE(SUM(input), 0) AS BIGINT), CAST(COALESCE(SUM(cache_read), 0) AS BIGINT),
    CAST(COALESCE(SUM(cache_write), 0) AS BIGINT), CAST(COALESCE(SUM(output), 0) AS BIGINT),
    CAST(COALESCE(SUM(nano), 0) AS BIGINT)
FROM model_calls WHERE id >= :first AND outcome <> 'open' GROUP BY 1, 2, 3;

-- name: model_call_failures
SELECT outcome, error, COUNT(*) FROM model_calls
WHERE id >= :first AND outcome NOT IN ('open', 'ok') GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2;

-- name: model_call_sums
SELECT CAST(COALESCE(SUM(nano), 0) AS BIGINT), CAST(COALESCE(SUM(fresh), 0) AS BIGINT)
FROM model_calls WHERE id >= :first;

-- name: misses_since
SELECT c.conversation, m.cause, m.kind, m.detail, m.tokens, m.nano, m.was, m.became
FROM cache_misses m JOIN model_calls c ON c.id = m.call WHERE m.call >= :first ORDER BY m.call;

-- name: nth_latest_model_call
SELECT id FROM model_calls ORDER BY id DESC LIMIT 1 OFFSET :n;

-- name: prunable_model_calls
SELECT id FROM model_calls WHERE id < :id_before AND outcome <> 'open' ORDER BY id LIMIT :limit;

-- name: outdated_prompts
SELECT call FROM prompts WHERE continued = 1 AND call < :id_before ORDER BY call LIMIT :limit;

-- name: prune_prompt_keys
DELETE FROM prompt_keys WHERE call IN (:ids);

-- name: prune_prompts
DELETE FROM prompts WHERE call IN (:ids);

-- name: prune_cache_misses
DELETE FROM cache_misses WHERE call IN (:ids);

-- name: prune_model_calls
DELETE FROM model_calls WHERE id IN (:ids);

-- name: prune_spend
DELETE FROM spend WHERE hour < :hour;

-- name: prune_refusals
DELETE FROM refusals WHERE hour < :hour;
