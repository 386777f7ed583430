-- The first answer to each request that carried an Idempotency-Key.
CREATE TABLE betimes_receipts (
    key        TEXT NOT NULL UNIQUE,
    digest     BLOB NOT NULL,
    status     INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    body       BLOB NOT NULL
);

CREATE INDEX betimes_receipts_expiry ON betimes_receipts (expires_at);

-- Each noted task gains `http`. It is false until the task's own process announces it again.
UPDATE betimes_settings SET value = (
    SELECT json_group_object(
        task.key, json_object('target', json(task.value), 'http', json('false'))
    ) FROM json_each(betimes_settings.value) AS task
) WHERE name = 'tasks';
