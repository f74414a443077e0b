ALTER TABLE memories ADD COLUMN expires_at INTEGER;
ALTER TABLE versions ADD COLUMN expires_at INTEGER;

-- Every read asks these whether anything is due. Queries repeat their conditions word for word.
CREATE INDEX memories_by_expiry ON memories (user_id, expires_at)
WHERE expires_at IS NOT NULL AND status != 'forgotten';
CREATE INDEX memories_by_retention ON memories (user_id, type, created_at)
WHERE expires_at IS NULL AND pinned = 0 AND status != 'forgotten';
