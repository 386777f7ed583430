-- Times are microseconds since 1970 in UTC, and durations are microseconds.

CREATE FUNCTION betimes.now() RETURNS bigint LANGUAGE sql VOLATILE
AS 'SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint';

CREATE SEQUENCE betimes.job_ids;

-- Each row changes twice, so autovacuum goes mainly by the number of dead rows, not by their share
-- of a table that may be mostly far-off timers. Truncating is off because it locks the table.
CREATE TABLE betimes.jobs (
    id            bigint PRIMARY KEY,
    due_at        bigint NOT NULL,
    run_at        bigint NOT NULL,
    retain        bigint NOT NULL,
    created_at    bigint NOT NULL,
    frozen        bigint,
    started_at    bigint,
    finished_at   bigint,
    worker        bigint,
    claim         bigint,
    priority      integer NOT NULL,
    attempt       integer NOT NULL,
    attempts      integer NOT NULL,
    interruptions integer NOT NULL DEFAULT 0,
    -- While a job is running, this says whether it held its key before it was claimed.
    holds_key     boolean NOT NULL,
    state         text COLLATE "C" NOT NULL,
    queue         text COLLATE "C" NOT NULL,
    task          text COLLATE "C" NOT NULL,
    key           text COLLATE "C",
    url           text,
    -- JSON, as text: jsonb would reorder its fields and refuse an escaped NUL.
    payload       text NOT NULL,
    result        text,
    error         text,
    lane          text COLLATE "C",
    keeps_turn    boolean NOT NULL DEFAULT false,
    set_at        bigint,
    failures      text
) WITH (
    autovacuum_vacuum_scale_factor = 0.01,
    autovacuum_vacuum_threshold = 10000,
    vacuum_index_cleanup = on,
    vacuum_truncate = off
);

CREATE INDEX jobs_due ON betimes.jobs (queue, priority, run_at, id) WHERE state = 'scheduled';
CREATE INDEX jobs_claimed ON betimes.jobs (worker) WHERE state = 'running';
CREATE INDEX jobs_key ON betimes.jobs (key, id) WHERE key IS NOT NULL;
CREATE INDEX jobs_key_unfinished ON betimes.jobs (key, id)
    WHERE key IS NOT NULL AND finished_at IS NULL;
CREATE INDEX jobs_stopped ON betimes.jobs (state, id) WHERE state IN ('failed', 'paused');
CREATE INDEX jobs_expiry ON betimes.jobs ((finished_at + retain))
    WHERE state IN ('done', 'cancelled');

-- In a lane, one job has the turn and is 'scheduled' or 'running'. The others that wait are in the
-- state 'behind', which keeps them out of the index of due jobs; users see them as scheduled.
CREATE INDEX jobs_lane ON betimes.jobs (lane, id) WHERE lane IS NOT NULL;
CREATE INDEX jobs_behind ON betimes.jobs (lane, due_at, id) WHERE state = 'behind';
CREATE INDEX jobs_turn ON betimes.jobs (lane)
    WHERE lane IS NOT NULL AND state IN ('scheduled', 'running');

CREATE INDEX jobs_task ON betimes.jobs (task, state, id);

CREATE TABLE betimes.workers (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    beats      bigint NOT NULL DEFAULT 0,
    lease      bigint NOT NULL,
    -- The worker has given up on claims numbered up to this. If one arrives late, it takes nothing.
    void_up_to bigint NOT NULL DEFAULT 0,
    presence   uuid NOT NULL,
    serves     text[] NOT NULL,
    status     text
);

-- The first response to each request that carried an Idempotency-Key.
CREATE TABLE betimes.receipts (
    expires_at bigint NOT NULL,
    status     integer NOT NULL,
    key        text COLLATE "C" PRIMARY KEY,
    digest     bytea NOT NULL,
    body       bytea NOT NULL
) WITH (vacuum_truncate = off);
CREATE INDEX receipts_expiry ON betimes.receipts (expires_at);

CREATE TABLE betimes.settings (name text PRIMARY KEY, value text NOT NULL);
INSERT INTO betimes.settings VALUES ('store_id', left(md5(gen_random_uuid()::text), 16));

-- Lanes whose turn may have to move. Callers only add rows here, so they never wait for a lane.
CREATE TABLE betimes.lane_hints (run_at bigint NOT NULL, lane text COLLATE "C" NOT NULL)
WITH (vacuum_index_cleanup = on, vacuum_truncate = off);
CREATE INDEX lane_hints_soonest ON betimes.lane_hints (run_at);

-- For each task that has a rate, the latest start time that a worker was given.
CREATE TABLE betimes.rates (last_at bigint NOT NULL, task text COLLATE "C" PRIMARY KEY)
WITH (vacuum_truncate = off);

-- Locks on keys: inserting a key blocks others until the transaction ends, even once it is deleted
-- again. Unlike advisory locks, there is no limit to their number.
CREATE UNLOGGED TABLE betimes.key_locks (key text COLLATE "C" PRIMARY KEY)
WITH (vacuum_index_cleanup = on, vacuum_truncate = off);

-- A transactional handler's transaction inserts here, so that the trigger can refuse an early commit.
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

-- Sums that workers add to. With `step` 0 they are for all time; else for `step` from `slot` on.
CREATE TABLE betimes.tallies (
    step   bigint NOT NULL,
    slot   bigint NOT NULL,
    amount double precision NOT NULL,
    task   text COLLATE "C" NOT NULL,
    name   text COLLATE "C" NOT NULL,
    PRIMARY KEY (step, slot, task, name)
) WITH (fillfactor = 50, vacuum_truncate = off);
