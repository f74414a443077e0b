-- Reading a memory is no change, so a snapshot needs another way to find new accesses. Each user's
-- are numbered, because the clock can step back.
ALTER TABLE memories ADD COLUMN access_number INTEGER;
DROP INDEX memories_by_access;
CREATE INDEX memories_by_access ON memories (user_id, access_number, last_accessed, access_count)
WHERE access_number IS NOT NULL;
