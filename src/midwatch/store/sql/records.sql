-- name: all_records
SELECT kind, name, value FROM records ORDER BY rowid;

-- name: put_record
INSERT INTO records (kind, name, value) VALUES (:kind, :name, :value)
ON CONFLICT (kind, name) DO UPDATE SET value = excluded.value;

-- name: drop_record
DELETE FROM records WHERE kind = :kind AND name = :name;
