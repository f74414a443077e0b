-- The memory that took a gone entry's place in its file. It is stored, so that a scan which is cut
-- short still ends with the one superseding the other.
ALTER TABLE watched_entries ADD COLUMN successor TEXT;
