-- Names carry a prefix, so that a store can share a file with an application's own tables.
-- Times are microseconds since 1970 in UTC, and durations are microseconds.

-- Rows lie in the order of `place`, which follows the first due time. Jobs that fall due together
-- then share pages, and a batch of claims writes a few pages instead of one for each job.
CREATE TABLE betimes_jobs (
    place         INTEGER PRIMARY KEY,
    id            INTEGER NOT NULL,
    queue         TEXT NOT NULL,
    task          TEXT NOT NULL,
    key           TEXT,
    holds_key     INTEGER NOT NULL,
    priority      INTEGER NOT NULL,
    state         TEXT NOT NULL DEFAULT 'scheduled',
    due_at        INTEGER NOT NULL,
    run_at        INTEGER NOT NULL,
    frozen        INTEGER,
    attempt       INTEGER NOT NULL DEFAULT 0,
    attempts      INTEGER NOT NULL,
    claims        INTEGER NOT NULL DEFAULT 0,
    interruptions INTEGER NOT NULL DEFAULT 0,
    worker        INTEGER,
    retain        INTEGER NOT NULL,
    created_at    INTEGER NOT NULL,
    started_at    INTEGER,
    finished_at   INTEGER,
    size          INTEGER NOT NULL,
    -- Long values come late, so that reading the columns above never follows overflow pages.
    url           TEXT,
    payload       TEXT NOT NULL,
    error         TEXT,
    result        TEXT,
    lane          TEXT,
    keeps_turn    INTEGER NOT NULL DEFAULT 0,
    set_at        INTEGER,
    failures      TEXT
);

CREATE UNIQUE INDEX betimes_jobs_id ON betimes_jobs (id);
CREATE INDEX betimes_jobs_due ON betimes_jobs (queue, priority DESC, run_at, id)
    WHERE state = 'scheduled';
CREATE INDEX betimes_jobs_claimed ON betimes_jobs (worker) WHERE worker IS NOT NULL;

-- Two indexes for keys, so that running a job changes only the small one.
CREATE INDEX betimes_jobs_key ON betimes_jobs (key, id) WHERE key IS NOT NULL;
CREATE INDEX betimes_jobs_key_under_way ON betimes_jobs (key, id)
    WHERE key IS NOT NULL AND holds_key = 0 AND finished_at IS NULL;

CREATE INDEX betimes_jobs_stopped ON betimes_jobs (state, id)
    WHERE state = 'failed' OR state = 'paused';

-- In a lane, one job has the turn and is 'scheduled' or 'running'. The others that wait are in the
-- state 'behind', which keeps them out of the index of due jobs; users see them as scheduled.
CREATE INDEX betimes_jobs_lane ON betimes_jobs (lane, id) WHERE lane IS NOT NULL;
CREATE INDEX betimes_jobs_behind ON betimes_jobs (lane, due_at, id) WHERE state = 'behind';
CREATE UNIQUE INDEX betimes_jobs_turn ON betimes_jobs (lane)
    WHERE lane IS NOT NULL AND (state = 'scheduled' OR state = 'running');

CREATE INDEX betimes_jobs_task ON betimes_jobs (task, id);
CREATE INDEX betimes_jobs_cancelled ON betimes_jobs (state, id) WHERE state = 'cancelled';

-- The further columns let a search for done jobs use this index without reading the jobs.
CREATE INDEX betimes_jobs_expiry ON betimes_jobs (finished_at + retain, id, state, task)
    WHERE state = 'done' OR state = 'cancelled';

-- The highest id as of the last time that jobs were deleted, so that no id is used again.
CREATE TABLE betimes_last_id (id INTEGER NOT NULL);
INSERT INTO betimes_last_id VALUES (0);

-- Every queue with a scheduled job has a row here, whose time is no later than that job's.
-- Workers read this table to learn what is due, however many queues there are.
CREATE TABLE betimes_heads (queue TEXT PRIMARY KEY, run_at INTEGER NOT NULL) WITHOUT ROWID;
CREATE INDEX betimes_heads_due ON betimes_heads (run_at);

CREATE TABLE betimes_workers (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    beats  INTEGER NOT NULL DEFAULT 0,
    lease  INTEGER NOT NULL,
    serves TEXT NOT NULL,
    status TEXT
);

CREATE TABLE betimes_settings (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO betimes_settings VALUES ('store_id', lower(hex(randomblob(8))));

-- The first response to each request that carried an Idempotency-Key.
CREATE TABLE betimes_receipts (
    key        TEXT NOT NULL UNIQUE,
    digest     BLOB NOT NULL,
    status     INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    body       BLOB NOT NULL
);
CREATE INDEX betimes_receipts_expiry ON betimes_receipts (expires_at);

-- For each task that has a rate, the latest start time that a worker was given.
CREATE TABLE betimes_rates (task TEXT PRIMARY KEY, last_at INTEGER NOT NULL) WITHOUT ROWID;

-- Sums that workers add to. With `step` 0 they are for all time; else for `step` from `slot` on.
CREATE TABLE betimes_tallies (
    step   INTEGER NOT NULL,
    slot   INTEGER NOT NULL,
    task   TEXT NOT NULL,
    name   TEXT NOT NULL,
    amount REAL NOT NULL,
    PRIMARY KEY (step, slot, task, name)
) WITHOUT ROWID;
