-- What hooks told agents, for a person to review. Only each user's latest are kept.
CREATE TABLE injections (
    user_id TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    id TEXT NOT NULL,
    session_id TEXT NOT NULL,
    project TEXT,
    host TEXT NOT NULL,
    event TEXT NOT NULL,
    occasion TEXT NOT NULL,  -- Short hashes of the project and of the prompt's subject words.
    items TEXT NOT NULL,  -- JSON: the id, version and reason of each memory.
    prompt TEXT,
    block TEXT NOT NULL,
    PRIMARY KEY (user_id, created_at, id)
);
CREATE INDEX injections_by_session ON injections (user_id, session_id, created_at);
