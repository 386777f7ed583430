-- The private addresses that a webhook may reach, as the server that accepted it allowed them.
ALTER TABLE betimes.jobs ADD COLUMN allowed_hosts text;

CREATE INDEX jobs_retrying ON betimes.jobs (task, id) WHERE state = 'scheduled' AND keeps_turn;

-- A published table that has no primary key refuses deletes unless it says this.
ALTER TABLE betimes.lane_hints REPLICA IDENTITY FULL;

-- Jobs that were running when a newer job replaced them. They get no further attempt.
CREATE TABLE betimes.replaced (id bigint PRIMARY KEY)
WITH (vacuum_index_cleanup = on, vacuum_truncate = off);

-- The newest schema that the worker's code knows. It is null for a worker from before this one.
ALTER TABLE betimes.workers ADD COLUMN format integer;

-- Jobs above `last_unstamped_id` have their creation time in their webhook-id. An earlier worker
-- leaves that out, and a retry must keep its id, so the line is drawn once no such worker is left.
CREATE FUNCTION betimes.start_stamps() RETURNS trigger LANGUAGE plpgsql AS $body$
BEGIN
    INSERT INTO betimes.settings
    SELECT 'last_unstamped_id', (SELECT coalesce(max(id), 0) FROM betimes.jobs)
    WHERE NOT EXISTS (SELECT FROM betimes.settings WHERE name = 'last_unstamped_id')
        AND NOT EXISTS (SELECT FROM betimes.workers WHERE format IS NULL)
    ON CONFLICT DO NOTHING;
    RETURN NULL;
END
$body$;

CREATE TRIGGER start_stamps AFTER UPDATE OF beats OR DELETE ON betimes.workers
FOR EACH STATEMENT EXECUTE FUNCTION betimes.start_stamps();

-- This changes no row. It runs the trigger.
DELETE FROM betimes.workers WHERE false;
