-- name: schedule_row
s.name, s.source, s.owner, s.plan, s.settled_at, s.next_at, s.last_run, s.state, s.error;

-- name: schedule_named
SELECT {schedule_row} FROM schedules s WHERE s.name = :name;

-- name: schedules_all
SELECT {schedule_row} FROM schedules s ORDER BY s.name;

-- name: schedules_count
SELECT count(*) FROM schedules;

-- name: schedules_owned
SELECT name FROM schedules WHERE owner = :owner AND owner IS NOT NULL ORDER BY name;

-- name: schedules_due
SELECT {schedule_row} FROM schedules s
WHERE s.state = 'active' AND s.next_at IS NOT NULL AND s.next_at > :after AND s.next_at <= :until
ORDER BY s.next_at, s.name LIMIT :limit;

-- name: schedules_outlook
SELECT (SELECT count(*) FROM schedules
        WHERE state = 'active' AND next_at IS NOT NULL AND next_at <= :missed),
       (SELECT min(next_at) FROM schedules
        WHERE state = 'active' AND next_at IS NOT NULL AND next_at > :missed);

-- name: save_schedule
INSERT INTO schedules (name, source, owner, plan, settled_at, next_at, last_run, state, error)
VALUES (:name, :source, :owner, :plan, :settled_at, :next_at, :last_run, :state, :error)
ON CONFLICT (name) DO UPDATE
SET source = excluded.source, owner = excluded.owner, plan = excluded.plan,
    settled_at = excluded.settled_at, next_at = excluded.next_at, last_run = excluded.last_run,
    state = excluded.state, error = excluded.error;

-- name: remove_schedule
DELETE FROM schedules WHERE name = :name;

-- name: schedules_listed
SELECT {schedule_row}, m.state, m.reason FROM schedules s LEFT JOIN messages m ON m.id = s.last_run
WHERE s.name > :after ORDER BY s.name LIMIT :limit;

-- name: schedules_troubled
SELECT name, state, error FROM schedules
WHERE (state <> 'active' OR source = 'gateway') AND state <> 'active' ORDER BY name LIMIT 100;

-- name: chores_failing
SELECT conversation, reason FROM messages
WHERE state = 'failed' AND closed_at IS NULL AND origin = 'chore' ORDER BY seq LIMIT 100;

-- name: rows_failed_before
SELECT {message_row} FROM messages m
WHERE m.conversation = :conversation AND m.seq < :seq AND (m.state = 'failed' OR m.state = 'held');

-- name: latest_ids
SELECT id FROM messages WHERE conversation = :conversation ORDER BY seq DESC LIMIT :limit;

-- name: hops_used
SELECT used FROM hops WHERE root = :root;

-- name: add_hops
INSERT INTO hops (root, used, at) VALUES (:root, :used, :now)
ON CONFLICT (root) DO UPDATE SET used = hops.used + excluded.used, at = excluded.at;

-- name: insert_delegation
INSERT INTO delegations (child, parent, agent, task, deadline_at, callback)
VALUES (:child, :parent, :agent, :task, :deadline_at, :callback);

-- A child is at work for as long as it has an open message, or waits for a child of its own.
-- name: delegations_over
SELECT d.child, d.agent, d.task, d.deadline_at, d.stopped, d.callback FROM delegations d
WHERE d.stopped = 1 OR d.deadline_at <= :now OR NOT (
    EXISTS (SELECT 1 FROM delegations c WHERE c.parent = d.child) OR EXISTS (
        SELECT 1 FROM messages m WHERE m.conversation = d.child AND m.state IN ('queued', 'running', 'held')
    )
)
ORDER BY d.child LIMIT :limit;

-- name: children_of
SELECT child FROM delegations WHERE parent = :conversation;

-- name: end_delegation
DELETE FROM delegations WHERE child = :child;

-- name: stop_delegations
UPDATE delegations SET stopped = 1 WHERE parent = :conversation;

-- name: shift_delegations
UPDATE delegations SET deadline_at = deadline_at + :length_ms;

-- name: rows_of_conversation
SELECT {message_row} FROM messages m WHERE m.conversation = :conversation ORDER BY m.revision;

-- name: reply_size
SELECT coalesce(sum(length(text)), 0), max(substr(text, 1, 2001)), count(file) FROM sends
WHERE message = :message AND notice = 0;

-- name: memory_heard
INSERT INTO memories (conversation, read_to, ends, due_at) VALUES (:conversation, 0, :ends, :due_at)
ON CONFLICT (conversation) DO UPDATE
SET ends = excluded.ends,
    due_at = CASE WHEN excluded.ends - memories.read_to > :backlog THEN :soon_at ELSE :due_at END
RETURNING read_to;

-- The history may have grown while memory was off.
-- name: memory_of
SELECT r.read_to, coalesce(
    (SELECT max(h.ends) FROM history h WHERE h.conversation = r.conversation AND h.ends > r.ends), r.ends
), r.last_run
FROM memories r WHERE r.conversation = :conversation;

-- name: show_latest_notes
UPDATE memories SET shown = (SELECT max(seq) FROM notes WHERE scope = :scope)
WHERE conversation = :conversation;

-- name: show_reverted_notes
UPDATE memories SET shown = :seq WHERE shown IN (SELECT seq FROM notes WHERE scope = :scope);

-- name: shown_notes
SELECT n.version, n.text FROM memories m JOIN notes n ON n.seq = m.shown
WHERE m.conversation = :conversation AND n.scope = :scope;

-- name: latest_notes
SELECT version, text FROM notes WHERE scope = :scope ORDER BY version DESC LIMIT 1;

-- name: notes_at
SELECT text FROM notes WHERE scope = :scope AND version = :version;

-- name: notes_versions
SELECT version, at, why, length(text) FROM notes WHERE scope = :scope ORDER BY version;

-- name: insert_notes
INSERT INTO notes (seq, scope, version, at, why, text)
VALUES (:seq, :scope, :version, :now, :why, :text);

-- Nothing, while a chat waits for its first turn or another chore for its lane.
-- name: memory_due
SELECT r.conversation FROM memories r
WHERE r.due_at IS NOT NULL AND r.due_at <= :now AND NOT (r.conversation IN (:halted))
  AND NOT EXISTS (
    SELECT 1 FROM messages h WHERE h.conversation = r.conversation AND h.head_at IS NOT NULL
  )
  AND NOT EXISTS (SELECT 1 FROM messages l WHERE l.id = r.last_run AND l.closed_at IS NULL)
  AND NOT EXISTS (
    SELECT 1 FROM messages w
    WHERE w.lane IN ('chat', 'maintenance') AND w.state = 'queued' AND w.head_at IS NOT NULL
      AND w.reason IS NULL AND NOT (w.conversation IN (:halted))
  )
ORDER BY r.due_at LIMIT 1;

-- name: memory_begun
UPDATE memories SET due_at = NULL, last_run = :message WHERE conversation = :conversation;

-- name: memory_read
UPDATE memories
SET read_to = :read_to, ends = :ends,
    due_at = CASE WHEN :ends > :read_to THEN coalesce(due_at, :due_at) END
WHERE conversation = :conversation;

-- name: shift_memories
UPDATE memories SET due_at = due_at + :length_ms WHERE due_at IS NOT NULL;

-- name: history_unread
SELECT starts, ends, text, reply, sender_name FROM history
WHERE conversation = :conversation AND ends > :read_to AND starts < :until ORDER BY ends;

-- name: history_begins
SELECT min(starts) FROM history WHERE conversation = :conversation;

-- name: memories_listed
SELECT r.conversation, r.read_to, r.ends, r.due_at, r.last_run, m.state, m.reason
FROM memories r LEFT JOIN messages m ON m.id = r.last_run
WHERE :conversation = '' OR r.conversation = :conversation ORDER BY r.conversation;

-- name: notes_scopes
SELECT DISTINCT scope FROM notes ORDER BY scope;

-- name: runs_delivering
SELECT count(*) FROM messages
WHERE state = 'delivering' AND closed_at IS NULL AND conversation = :conversation;
