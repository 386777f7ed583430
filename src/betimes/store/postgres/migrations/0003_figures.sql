-- A JSON array of the job's last few failed attempts.
ALTER TABLE betimes.jobs ADD COLUMN failures text;

CREATE INDEX jobs_task ON betimes.jobs (task, state, id);

ALTER TABLE betimes.workers ADD COLUMN status text;

-- Sums that workers add to. With `step` 0 they are for all time; else for `step` from `slot` on.
CREATE TABLE betimes.tallies (
    step   bigint NOT NULL,
    slot   bigint NOT NULL,
    amount double precision NOT NULL,
    task   text COLLATE "C" NOT NULL,
    name   text COLLATE "C" NOT NULL,
    PRIMARY KEY (step, slot, task, name)
) WITH (fillfactor = 50, vacuum_truncate = off);
