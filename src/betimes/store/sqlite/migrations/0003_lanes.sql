-- In a lane, one job has the turn and is 'scheduled' or 'running'. The others that wait are in the
-- state 'behind', which keeps them out of the index of due jobs; users see them as scheduled.
ALTER TABLE betimes_jobs ADD COLUMN lane TEXT;

ALTER TABLE betimes_jobs ADD COLUMN keeps_turn INTEGER NOT NULL DEFAULT 0;

ALTER TABLE betimes_jobs ADD COLUMN set_at INTEGER;

CREATE INDEX betimes_jobs_lane ON betimes_jobs (lane, id)
    WHERE lane IS NOT NULL;

CREATE INDEX betimes_jobs_behind ON betimes_jobs (lane, due_at, id)
    WHERE state = 'behind';

CREATE UNIQUE INDEX betimes_jobs_turn ON betimes_jobs (lane)
    WHERE lane IS NOT NULL AND (state = 'scheduled' OR state = 'running');

-- For each task that has a rate, the last start that was given out.
CREATE TABLE betimes_rates (
    task    TEXT PRIMARY KEY,
    last_at INTEGER NOT NULL
) WITHOUT ROWID;
