-- name: cursors_of
SELECT name, value FROM cursors WHERE channel = :channel;

-- name: set_cursor
INSERT INTO cursors (channel, name, value) VALUES (:channel, :name, :value)
ON CONFLICT (channel, name) DO UPDATE SET value = excluded.value;

-- name: remove_cursor
DELETE FROM cursors WHERE channel = :channel AND name = :name;
