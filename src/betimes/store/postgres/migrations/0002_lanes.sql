-- In a lane, one job has the turn and is 'scheduled' or 'running'. The others that wait are in the
-- state 'behind', which keeps them out of the index of due jobs; users see them as scheduled.
ALTER TABLE betimes.jobs
    ADD COLUMN lane text COLLATE "C",
    ADD COLUMN keeps_turn boolean NOT NULL DEFAULT false,
    ADD COLUMN set_at bigint;

CREATE INDEX jobs_lane ON betimes.jobs (lane, id) WHERE lane IS NOT NULL;

CREATE INDEX jobs_behind ON betimes.jobs (lane, due_at, id) WHERE state = 'behind';

CREATE INDEX jobs_turn ON betimes.jobs (lane)
    WHERE lane IS NOT NULL AND state IN ('scheduled', 'running');

-- Lanes whose turn may have to move. Callers only add rows here, so they never wait for a lane.
CREATE TABLE betimes.lane_hints (
    run_at bigint NOT NULL,
    lane   text COLLATE "C" NOT NULL
) WITH (vacuum_index_cleanup = on, vacuum_truncate = off);

CREATE INDEX lane_hints_soonest ON betimes.lane_hints (run_at);

-- For each task that has a rate, the last start that was given out.
CREATE TABLE betimes.rates (
    last_at bigint NOT NULL,
    task    text COLLATE "C" PRIMARY KEY
) WITH (vacuum_truncate = off);

-- Always empty to others. To insert a key is to lock it until the transaction ends, and unlike
-- advisory locks there is no limit to their number.
CREATE UNLOGGED TABLE betimes.key_locks (key text COLLATE "C" PRIMARY KEY)
WITH (vacuum_index_cleanup = on, vacuum_truncate = off);

-- A transaction that has inserted here cannot commit until its job's completion is part of it.
CREATE UNLOGGED TABLE betimes.guards () WITH (vacuum_truncate = off);

CREATE FUNCTION betimes.refuse_commit() RETURNS trigger LANGUAGE plpgsql AS $body$
BEGIN
    IF current_setting('betimes.is_guarded', true) = 'on' THEN
        RAISE EXCEPTION 'a transactional handler must not commit' USING ERRCODE = '2D000';
    END IF;
    RETURN NULL;
END
$body$;

CREATE CONSTRAINT TRIGGER refuse_commit AFTER INSERT ON betimes.guards
DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION betimes.refuse_commit();
