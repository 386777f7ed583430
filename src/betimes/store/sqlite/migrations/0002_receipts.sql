-- The first answer to each request that carried an Idempotency-Key.
CREATE TABLE betimes_receipts (
    key        TEXT NOT NULL UNIQUE,
    digest     BLOB NOT NULL,
    status     INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    body       BLOB NOT NULL
);

CREATE INDEX betimes_receipts_expiry ON betimes_receipts (expires_at);
