-- Times are microseconds since 1970 in UTC, and durations are microseconds.

CREATE FUNCTION betimes.now() RETURNS bigint LANGUAGE sql VOLATILE
AS 'SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint';

CREATE SEQUENCE betimes.job_ids;

-- Rows change twice soon after they are written, so dead ones are cleared by number, not by their
-- share of a table that may be mostly far-off timers. A vacuum must not lock it to shorten it.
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
    error         text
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

CREATE TABLE betimes.workers (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    beats      bigint NOT NULL DEFAULT 0,
    lease      bigint NOT NULL,
    -- Claims numbered up to this were given up, and must not take effect if they arrive late.
    void_up_to bigint NOT NULL DEFAULT 0,
    presence   uuid NOT NULL,
    serves     text[] NOT NULL
);

-- The first answer to each request that carried an Idempotency-Key.
CREATE TABLE betimes.receipts (
    expires_at bigint NOT NULL,
    status     integer NOT NULL,
    key        text COLLATE "C" PRIMARY KEY,
    digest     bytea NOT NULL,
    body       bytea NOT NULL
) WITH (vacuum_truncate = off);

CREATE INDEX receipts_expiry ON betimes.receipts (expires_at);

CREATE TABLE betimes.settings (
    name  text PRIMARY KEY,
    value text NOT NULL
);

INSERT INTO betimes.settings VALUES ('store_id', left(md5(gen_random_uuid()::text), 16));
