-- name: nodes
SELECT id, beat_at, steady_since FROM nodes ORDER BY id;

-- name: save_node
INSERT INTO nodes (id, beat_at, steady_since) VALUES (:id, :now, :steady_since)
ON CONFLICT (id) DO UPDATE SET beat_at = excluded.beat_at, steady_since = excluded.steady_since;

-- name: set_back_nodes
UPDATE nodes SET beat_at = :now, steady_since = :now WHERE beat_at > :now;

-- name: remove_node
DELETE FROM nodes WHERE id = :node;

-- name: insert_lease
INSERT INTO leases (token, node) VALUES (:token, :node);

-- name: leases_of_others
SELECT token FROM leases WHERE node <> :node;

-- name: channel_leases
SELECT token, node FROM leases WHERE substr(token, 1, 8) = 'channel:';

-- name: remove_lease
DELETE FROM leases WHERE token = :token;

-- name: remove_leases
DELETE FROM leases WHERE node = :node;

-- name: remove_ended_leases
DELETE FROM leases WHERE node = :node AND substr(token, 1, 8) <> 'channel:' AND token NOT IN (
    SELECT CAST(fence AS TEXT) FROM messages
    WHERE state = 'running' AND closed_at IS NULL AND fence IS NOT NULL
    UNION ALL SELECT CAST(fence AS TEXT) FROM sends WHERE head_at IS NOT NULL AND fence IS NOT NULL
    UNION ALL SELECT id FROM model_calls WHERE outcome = 'open'
);
