-- A purge finds tables by their columns. None here is called created_at, or purging what is older
-- than a date would take the tokens too.

-- A service token has no user of its own, and its user_id is empty.
CREATE TABLE access_tokens (
    user_id TEXT NOT NULL,
    digest TEXT NOT NULL,
    label TEXT NOT NULL,
    read_only INTEGER NOT NULL,
    shared TEXT NOT NULL,
    writable TEXT NOT NULL,
    issued_at INTEGER NOT NULL,
    expires_at INTEGER,
    PRIMARY KEY (user_id, digest)
);
CREATE INDEX access_tokens_by_digest ON access_tokens (digest);

-- `reply` is NULL until the work is done. A purge empties it and `request`, and keeps the key.
-- With `shares`, the reply may quote a shared user, so any user's purge empties it.
CREATE TABLE idempotency_keys (
    user_id TEXT NOT NULL,
    digest TEXT NOT NULL,
    request TEXT NOT NULL,
    reply TEXT,
    shares INTEGER NOT NULL,
    used_at INTEGER NOT NULL,
    PRIMARY KEY (user_id, digest)
);
CREATE INDEX idempotency_keys_by_age ON idempotency_keys (user_id, used_at);

-- What a server has injected into a remote conversation, so that the next server does not repeat it.
CREATE TABLE hook_states (
    user_id TEXT NOT NULL,
    session_id TEXT NOT NULL,
    state TEXT NOT NULL,
    saved_at INTEGER NOT NULL,
    PRIMARY KEY (user_id, session_id)
);
