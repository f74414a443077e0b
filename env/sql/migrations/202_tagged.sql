-- Turns have no tags, so a listing by tag need not read them. Queries repeat the condition.
CREATE INDEX tagged_by_time ON memories (user_id, created_at) WHERE tags != '[]';
