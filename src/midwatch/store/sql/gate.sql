-- name: insert_policy
INSERT INTO policies (hash, text) VALUES (:hash, :text) ON CONFLICT (hash) DO NOTHING;

-- name: policy_text
SELECT text FROM policies WHERE hash = :hash;

-- name: decision_row
seq, id, at, conversation, message, turn, tool, digest, policy, verdict, approval, request, inputs,
ruling;

-- name: insert_decision
INSERT INTO decisions ({decision_row}) VALUES (
    :seq, :id, :at, :conversation, :message, :turn, :tool, :digest, :policy, :verdict, :approval,
    :request, :inputs, :ruling
);

-- name: decision_by_request
SELECT {decision_row} FROM decisions WHERE request = :request;

-- name: decisions_by_id
SELECT {decision_row} FROM decisions WHERE id = :id
UNION ALL
SELECT {decision_row} FROM decisions WHERE message = :id AND message IS NOT NULL
ORDER BY seq;

-- name: decisions_after
SELECT {decision_row} FROM decisions WHERE seq > :after ORDER BY seq LIMIT :limit;

-- name: latest_decisions
SELECT {decision_row} FROM decisions ORDER BY seq DESC LIMIT :limit;

-- name: calls_in_turn
SELECT COUNT(*) FROM decisions d
WHERE d.message = :message AND d.message IS NOT NULL AND d.turn = :turn AND d.digest = :digest
  AND (d.verdict = 'repeat' OR EXISTS (
    SELECT 1 FROM effects e WHERE e.seq = d.seq AND e.state <> 'failed'
  ));

-- name: asker_row
id, conversation, fence, attempts, origin, sender, channel, text;

-- name: asker_by_id
SELECT {asker_row} FROM messages WHERE id = :id;

-- name: asker_running
SELECT {asker_row} FROM messages
WHERE conversation = :conversation AND head_at IS NOT NULL AND state = 'running';

-- What has a reply but has had no turn is an approver's answer, which the agent never saw.
-- name: asker_latest
SELECT {asker_row} FROM messages m
WHERE conversation = :conversation AND state <> 'rejected' AND (origin = 'stop' OR (
    origin = 'person' AND NOT (attempts = 0 AND EXISTS (
        SELECT 1 FROM sends s WHERE s.message = m.id AND s.notice = 0
    ))
))
ORDER BY seq DESC LIMIT 1;

-- name: effect_row
seq, id, at, conversation, message, turn, tool, digest, once, key, state, due_at, error, step, result;

-- name: insert_effect
INSERT INTO effects ({effect_row}) VALUES (
    :seq, :id, :at, :conversation, :message, :turn, :tool, :digest, :once, :key, :state, :due_at,
    :error, :step, :result
);

-- name: save_effect
UPDATE effects SET state = :state, error = :error, step = :step, result = :result WHERE seq = :seq;

-- name: effect_by_id
SELECT {effect_row} FROM effects WHERE id = :id;

-- name: effect_by_key
SELECT {effect_row} FROM effects WHERE key = :key AND key IS NOT NULL AND state <> 'failed';

-- name: effects_open
SELECT {effect_row} FROM effects e WHERE (state = 'running' OR state = 'unknown');

-- name: effect_in_doubt
{effects_open} AND digest = :digest AND once = 1 LIMIT 1;

-- name: effects_unknown
{effects_open} AND state = 'unknown' ORDER BY seq LIMIT :limit;

-- name: effects_overdue
{effects_open} AND state = 'running' AND (due_at < :now OR (turn IS NOT NULL AND NOT EXISTS (
    SELECT 1 FROM messages m WHERE m.id = e.message AND m.fence = e.turn
))) LIMIT :limit;

-- name: shift_effects
UPDATE effects SET due_at = due_at + :length_ms
WHERE (state = 'running' OR state = 'unknown') AND state = 'running';

-- name: states_of_conversation
SELECT seq, state FROM effects WHERE conversation = :conversation AND at > :since
ORDER BY seq DESC LIMIT :limit;

-- name: steps_by_seq
SELECT seq, state, step FROM effects WHERE seq IN (:seqs);

-- name: insert_tally
INSERT INTO tallies (bucket, effect, micros) VALUES (:bucket, :effect, :micros);

-- name: bucket_sum
SELECT CAST(COALESCE(SUM(micros), 0) AS BIGINT) FROM tallies WHERE bucket = :bucket;

-- name: is_tallied
SELECT 1 FROM tallies WHERE effect = :effect LIMIT 1;

-- name: drop_tallies
DELETE FROM tallies WHERE effect IN (:seqs);

-- name: approval_row
id, conversation, message, turn, tool, digest, state, expires_at, lasts_ms, by_chat, approver, via,
answered_at;

-- name: save_approval
INSERT INTO approvals ({approval_row}) VALUES (
    :id, :conversation, :message, :turn, :tool, :digest, :state, :expires_at, :lasts_ms, :by_chat,
    :approver, :via, :answered_at
) ON CONFLICT (id) DO UPDATE
SET message = excluded.message, turn = excluded.turn, state = excluded.state,
    expires_at = excluded.expires_at, approver = excluded.approver, via = excluded.via,
    answered_at = excluded.answered_at;

-- name: approval_by_id
SELECT {approval_row} FROM approvals WHERE id = :id;

-- name: approval_in_force
SELECT {approval_row} FROM approvals
WHERE digest = :digest AND state IN ('pending', 'approved', 'refused') AND expires_at > :now
ORDER BY id DESC LIMIT 1;

-- name: approvals_open
SELECT {approval_row} FROM approvals WHERE (state = 'pending' OR state = 'approved');

-- name: approvals_awaited
SELECT {approval_row} FROM approvals WHERE state <> 'used' AND state <> 'expired' AND id IN (
    SELECT approval FROM decisions WHERE message IN (:ids) AND message IS NOT NULL
) ORDER BY id;

-- name: approvals_lapsed
{approvals_open} AND expires_at <= :now;

-- name: approvals_pending
{approvals_open} AND state = 'pending' ORDER BY id;

-- name: rows_awaiting
SELECT {message_row} FROM messages m WHERE m.state = 'held' AND m.id IN (
    SELECT message FROM approvals
    WHERE (state = 'pending' OR state = 'approved') AND conversation = :conversation
);

-- name: halts
SELECT conversation, at, reason FROM halts;

-- name: set_halt
INSERT INTO halts (conversation, at, reason) VALUES (:conversation, :at, :reason)
ON CONFLICT (conversation) DO NOTHING;

-- name: lift_halt
DELETE FROM halts WHERE conversation = :conversation;

-- name: gate_pruned
SELECT 1 FROM journal
WHERE node = :node AND seq > :after AND event IN ('gate.pruned', 'store.repaired') LIMIT 1;

-- name: prunable_decisions
SELECT d.seq, d.id FROM decisions d WHERE d.id < :id_before AND NOT EXISTS (
    SELECT 1 FROM effects e WHERE e.seq = d.seq AND e.state = 'unknown'
) ORDER BY d.id LIMIT :limit;

-- name: prune_decisions
DELETE FROM decisions WHERE seq IN (:seqs);

-- name: prunable_effects
SELECT seq, id FROM effects WHERE id < :id_before AND state IN ('ok', 'failed')
ORDER BY id LIMIT :limit;

-- name: prune_effects
DELETE FROM effects WHERE seq IN (:seqs);

-- name: prune_approvals
DELETE FROM approvals WHERE id < :id_before AND state <> 'pending' AND state <> 'approved';

-- name: prune_policies
DELETE FROM policies WHERE NOT EXISTS (SELECT 1 FROM decisions WHERE policy = policies.hash);
