-- The private addresses that a webhook may reach, as the server that accepted it allowed them.
ALTER TABLE betimes_jobs ADD COLUMN allowed_hosts TEXT;

CREATE INDEX betimes_jobs_retrying ON betimes_jobs (task, id)
    WHERE state = 'scheduled' AND keeps_turn;

-- Jobs that were running when a newer job replaced them. They get no further attempt.
CREATE TABLE betimes_replaced (id INTEGER PRIMARY KEY);

-- The newest schema that the worker's code knows. It is null for a worker older than this column.
ALTER TABLE betimes_workers ADD COLUMN format INTEGER;

-- Jobs above `last_unstamped_id` have their creation time in their webhook-id. Older workers leave
-- it out, and a retry must keep its webhook-id, so this is set once no older worker is left.
CREATE TRIGGER betimes_start_stamps AFTER DELETE ON betimes_workers
WHEN NOT EXISTS (SELECT 1 FROM betimes_workers WHERE format IS NULL)
BEGIN
    INSERT OR IGNORE INTO betimes_settings
    SELECT 'last_unstamped_id', coalesce(max(id), 0) FROM betimes_jobs;
END;

INSERT INTO betimes_settings
SELECT 'last_unstamped_id', (SELECT coalesce(max(id), 0) FROM betimes_jobs)
WHERE NOT EXISTS (SELECT 1 FROM betimes_workers);
