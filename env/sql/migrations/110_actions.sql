-- The tool calls of agents. A call that changes several files has one `part` for each.
CREATE TABLE actions (
    user_id TEXT NOT NULL,
    id TEXT NOT NULL,  -- A hash of where the call came from, so it is the same in every store.
    part INTEGER NOT NULL,
    session_id TEXT,
    call_id TEXT NOT NULL,  -- The host's own name for it, by which a late result finds it.
    project TEXT,
    created_at INTEGER NOT NULL,
    change_id INTEGER NOT NULL,
    seq INTEGER NOT NULL,  -- Its place within the change, for calls that share a time.
    removed_by INTEGER,  -- The change that undid it.
    ok INTEGER,  -- Null until it is known how the call ended.
    result_id TEXT,
    tool TEXT NOT NULL,
    path TEXT,
    command TEXT,
    arguments TEXT NOT NULL,
    PRIMARY KEY (user_id, id, part)
);
CREATE INDEX actions_by_session ON actions (user_id, session_id, call_id);
