-- `name` is what a memory's `project` field holds, as a rule a path. Names with the same `project`
-- are one project. The other columns are the marks by which a repository is known again elsewhere.
CREATE TABLE projects (
    user_id TEXT NOT NULL,
    name TEXT NOT NULL,
    project TEXT NOT NULL,
    remote TEXT,
    early_commit TEXT,
    inode TEXT,
    PRIMARY KEY (user_id, name)
);
