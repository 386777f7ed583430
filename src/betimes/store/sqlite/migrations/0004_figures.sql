-- A JSON array of the job's last few failed attempts.
ALTER TABLE betimes_jobs ADD COLUMN failures TEXT;

CREATE INDEX betimes_jobs_task ON betimes_jobs (task, id);

CREATE INDEX betimes_jobs_cancelled ON betimes_jobs (state, id)
    WHERE state = 'cancelled';

-- With these columns, it can be searched without reading the jobs.
DROP INDEX betimes_jobs_expiry;

CREATE INDEX betimes_jobs_expiry ON betimes_jobs (finished_at + retain, id, state, task)
    WHERE state = 'done' OR state = 'cancelled';

ALTER TABLE betimes_workers ADD COLUMN status TEXT;

-- Sums that workers add to. With `step` 0 they are for all time; else for `step` from `slot` on.
CREATE TABLE betimes_tallies (
    step   INTEGER NOT NULL,
    slot   INTEGER NOT NULL,
    task   TEXT NOT NULL,
    name   TEXT NOT NULL,
    amount REAL NOT NULL,
    PRIMARY KEY (step, slot, task, name)
) WITHOUT ROWID;
