-- A listing walks this index until it has enough. With the usual filters in it, one that matches
-- little need not read every row.
DROP INDEX memories_by_time;
CREATE INDEX memories_by_time ON memories (user_id, created_at, n, status, type, trusted, pinned, project);
