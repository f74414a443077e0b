-- One row for each model call. Under a daily limit it is written before the call, with the most
-- that the call could use as `held`. That counts as spent until the bill takes its place.
CREATE TABLE spend (
    user_id TEXT NOT NULL,
    at INTEGER NOT NULL,
    id TEXT NOT NULL,
    model TEXT NOT NULL,
    calls INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cost REAL NOT NULL,
    estimated INTEGER NOT NULL,
    held_tokens INTEGER NOT NULL,
    held_cost REAL NOT NULL,
    awaited_until INTEGER NOT NULL,  -- After this, nobody waits for the bill to come.
    PRIMARY KEY (user_id, at, id)
);

-- Who has read whose memories in a REPL, as hashes, so that a purge finds what may quote them.
CREATE TABLE readers (
    owner TEXT NOT NULL,
    reader TEXT NOT NULL,
    PRIMARY KEY (owner, reader)
);
