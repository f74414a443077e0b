-- A purge whose rows are gone, but whose text may still be in files. It is entered with the commit
-- that erases the rows. `owner` and `request` are hashes, of the user and of what was asked for.
CREATE TABLE unfinished_purges (
    owner TEXT NOT NULL,
    id TEXT NOT NULL,
    request TEXT NOT NULL,
    memories INTEGER NOT NULL,
    steps_done INTEGER NOT NULL,
    PRIMARY KEY (owner, id)
);

-- A backup is entered before it is begun, so that a draft left by a crash can be found.
ALTER TABLE backups ADD COLUMN finished INTEGER NOT NULL DEFAULT 1;
