-- What a store on one machine keeps in files, and a store on a server must share. `owner` is the
-- user's hash, since a user's consent to capture outlives even a purge of everything.
CREATE TABLE shared_files (
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    content TEXT NOT NULL,
    PRIMARY KEY (owner, name)
);

-- While it has a row, this store is being filled from another, and nothing else may open it.
CREATE TABLE unfinished_copy (source TEXT PRIMARY KEY);
