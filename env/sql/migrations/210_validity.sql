-- So that adding a version under a key does not read all the earlier ones.
CREATE INDEX versions_by_start ON versions (user_id, id, valid_from);
CREATE INDEX versions_by_end ON versions (user_id, id, valid_to);
