-- name: claim_row
id, seq, name, text, "values", at;

-- name: insert_claim
INSERT INTO claims (seq, id, dedupe_key, name, text, "values", at)
VALUES (:seq, :id, :key, :name, :text, :values, :now);

-- name: claim_by_key
SELECT {claim_row} FROM claims WHERE dedupe_key = :key;

-- name: claim_by_id
SELECT {claim_row} FROM claims WHERE id = :id;

-- name: claims_after
SELECT {claim_row} FROM claims WHERE seq > :after ORDER BY seq LIMIT :limit;

-- name: named_claims_after
SELECT {claim_row} FROM claims WHERE name = :name AND seq > :after ORDER BY seq LIMIT :limit;

-- name: prunable_claims
SELECT id FROM claims WHERE id < :id_before ORDER BY id LIMIT :limit;

-- name: prune_claims
DELETE FROM claims WHERE id IN (:ids);

-- name: claim_pruned
SELECT 1 FROM journal
WHERE node = :node AND seq > :after AND event IN ('claims.pruned', 'claims.lost') AND detail LIKE :like LIMIT 1;
