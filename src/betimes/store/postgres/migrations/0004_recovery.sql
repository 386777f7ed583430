-- Running workers take these tables in either order. Giving up soon, and trying again, keeps this
-- from deadlocking with them.
SET LOCAL lock_timeout = '250 ms';
FOR try IN 1..4 LOOP
    BEGIN
        LOCK betimes.workers, betimes.jobs, betimes.lane_hints;
        EXIT;
    EXCEPTION WHEN lock_not_available THEN
        IF try = 4 THEN RAISE; END IF;
    END;
END LOOP;
SET LOCAL lock_timeout = '1 s';

-- The private addresses that a webhook may reach, as the server that accepted it allowed them.
ALTER TABLE betimes.jobs ADD COLUMN allowed_hosts text;

CREATE INDEX jobs_retrying ON betimes.jobs (task, id) WHERE state = 'scheduled' AND keeps_turn;

-- A published table that has no primary key refuses deletes unless it says this.
ALTER TABLE betimes.lane_hints REPLICA IDENTITY FULL;

-- Jobs that were running when a newer job replaced them. They get no further attempt.
CREATE TABLE betimes.replaced (id bigint PRIMARY KEY)
WITH (vacuum_index_cleanup = on, vacuum_truncate = off);

-- The newest schema that the worker's code knows. It is null for a worker older than this column.
ALTER TABLE betimes.workers ADD COLUMN format integer;

-- Jobs above `last_unstamped_id` have their creation time in their webhook-id. Older workers leave
-- it out, and a retry must keep its webhook-id, so this is set once no older worker is left.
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

-- The sessions of the user who logged in. After SET ROLE, the role may neither see nor end them.
CREATE FUNCTION betimes.own_sessions() RETURNS TABLE (
    pid integer, name text, state text, wait_event text, query text, query_start timestamptz
) LANGUAGE sql SET role = 'none' AS $body$
    SELECT pid, application_name, state, wait_event, query, query_start FROM pg_stat_activity
    WHERE datname = current_database() AND usename = session_user
$body$;

CREATE FUNCTION betimes.end_session(pid integer) RETURNS boolean LANGUAGE plpgsql SET role = 'none'
AS $body$
BEGIN
    RETURN pg_terminate_backend(pid);
EXCEPTION WHEN insufficient_privilege THEN
    RETURN false;
END
$body$;

-- The last transaction that added a job with each key, for as long as a snapshot may predate it.
CREATE UNLOGGED TABLE betimes.key_uses (used_by xid8 NOT NULL, key text COLLATE "C" PRIMARY KEY)
WITH (vacuum_index_cleanup = on, vacuum_truncate = off);

CREATE INDEX key_uses_age ON betimes.key_uses (used_by);

CREATE FUNCTION betimes.note_key_use() RETURNS trigger LANGUAGE plpgsql AS $body$
BEGIN
    INSERT INTO betimes.key_uses VALUES (pg_current_xact_id(), NEW.key)
    ON CONFLICT (key) DO UPDATE SET used_by = excluded.used_by;
    RETURN NULL;
END
$body$;

CREATE TRIGGER note_key_use AFTER INSERT ON betimes.jobs
FOR EACH ROW WHEN (NEW.key IS NOT NULL) EXECUTE FUNCTION betimes.note_key_use();

-- One of these keys that was used after the caller's snapshot, if any. A query cannot see such a
-- use, but an insert conflicts with it. The inserts are always undone.
CREATE FUNCTION betimes.unseen_key(keys text[]) RETURNS text LANGUAGE plpgsql AS $body$
DECLARE
    tried text;
BEGIN
    FOREACH tried IN ARRAY keys LOOP
        INSERT INTO betimes.key_uses VALUES (pg_current_xact_id(), tried) ON CONFLICT DO NOTHING;
    END LOOP;
    RAISE no_data_found;
EXCEPTION
    WHEN no_data_found THEN RETURN NULL;
    WHEN serialization_failure THEN RETURN tried;
END
$body$;

-- Whoever may add jobs needs the new tables too.
DECLARE
    role text;
BEGIN
    FOR role IN
        SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
        FROM pg_class, aclexplode(relacl)
        WHERE oid = 'betimes.jobs'::regclass AND privilege_type = 'INSERT'
    LOOP
        EXECUTE 'GRANT SELECT, INSERT, UPDATE, DELETE ON betimes.replaced, betimes.key_uses TO '
            || role;
    END LOOP;
END;
