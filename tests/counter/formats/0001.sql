SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA betimes;
CREATE FUNCTION betimes.now() RETURNS bigint
    LANGUAGE sql
    AS $$SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint$$;
CREATE FUNCTION betimes.refuse_commit() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF current_setting('betimes.is_guarded', true) = 'on' THEN
        RAISE EXCEPTION 'a transactional handler must not commit' USING ERRCODE = '2D000';
    END IF;
    RETURN NULL;
END
$$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE betimes.counter_imports (
    site integer NOT NULL,
    part text NOT NULL,
    trail text NOT NULL
);
CREATE TABLE betimes.counter_migrations (
    version integer NOT NULL
);
CREATE TABLE betimes.counter_rollups (
    site integer NOT NULL,
    day text NOT NULL,
    report text NOT NULL,
    counts text NOT NULL
);
CREATE TABLE betimes.counter_salts (
    site integer NOT NULL,
    day text NOT NULL,
    salt text NOT NULL,
    used_at bigint NOT NULL
);
CREATE TABLE betimes.counter_settings (
    name text NOT NULL,
    value text NOT NULL
);
CREATE TABLE betimes.counter_sites (
    id integer NOT NULL,
    name text NOT NULL,
    options text NOT NULL
);
ALTER TABLE betimes.counter_sites ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME betimes.counter_sites_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE betimes.counter_visitors (
    site integer NOT NULL,
    day text NOT NULL,
    visitor bigint NOT NULL,
    marks text NOT NULL
);
CREATE UNLOGGED TABLE betimes.guards (
)
WITH (vacuum_truncate=off);
CREATE SEQUENCE betimes.job_ids
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
CREATE TABLE betimes.jobs (
    id bigint NOT NULL,
    due_at bigint NOT NULL,
    run_at bigint NOT NULL,
    retain bigint NOT NULL,
    created_at bigint NOT NULL,
    frozen bigint,
    started_at bigint,
    finished_at bigint,
    worker bigint,
    claim bigint,
    priority integer NOT NULL,
    attempt integer NOT NULL,
    attempts integer NOT NULL,
    interruptions integer DEFAULT 0 NOT NULL,
    holds_key boolean NOT NULL,
    state text NOT NULL COLLATE pg_catalog."C",
    queue text NOT NULL COLLATE pg_catalog."C",
    task text NOT NULL COLLATE pg_catalog."C",
    key text COLLATE pg_catalog."C",
    url text,
    payload text NOT NULL,
    result text,
    error text,
    lane text COLLATE pg_catalog."C",
    keeps_turn boolean DEFAULT false NOT NULL,
    set_at bigint,
    failures text
)
WITH (autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='10000', vacuum_index_cleanup='on', vacuum_truncate=off);
CREATE UNLOGGED TABLE betimes.key_locks (
    key text NOT NULL COLLATE pg_catalog."C"
)
WITH (vacuum_index_cleanup='on', vacuum_truncate=off);
CREATE TABLE betimes.lane_hints (
    run_at bigint NOT NULL,
    lane text NOT NULL COLLATE pg_catalog."C"
)
WITH (vacuum_index_cleanup='on', vacuum_truncate=off);
CREATE TABLE betimes.migrations (
    version integer NOT NULL
);
CREATE TABLE betimes.rates (
    last_at bigint NOT NULL,
    task text NOT NULL COLLATE pg_catalog."C"
)
WITH (vacuum_truncate=off);
CREATE TABLE betimes.receipts (
    expires_at bigint NOT NULL,
    status integer NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    digest bytea NOT NULL,
    body bytea NOT NULL
)
WITH (vacuum_truncate=off);
CREATE TABLE betimes.settings (
    name text NOT NULL,
    value text NOT NULL
);
CREATE TABLE betimes.tallies (
    step bigint NOT NULL,
    slot bigint NOT NULL,
    amount double precision NOT NULL,
    task text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C"
)
WITH (fillfactor='50', vacuum_truncate=off);
CREATE TABLE betimes.workers (
    id bigint NOT NULL,
    beats bigint DEFAULT 0 NOT NULL,
    lease bigint NOT NULL,
    void_up_to bigint DEFAULT 0 NOT NULL,
    presence uuid NOT NULL,
    serves text[] NOT NULL,
    status text
);
ALTER TABLE betimes.workers ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME betimes.workers_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
COPY betimes.counter_imports (site, part, trail) FROM stdin;
\.
COPY betimes.counter_migrations (version) FROM stdin;
1
\.
COPY betimes.counter_rollups (site, day, report, counts) FROM stdin;
1	2030-01-01	total	{"people":[1,1]}
1	2030-01-01	hour	{"2030-01-01T00:00+00:00":[1,1]}
1	2030-01-01	page	{"/é":[1,1]}
1	2030-01-01	referrer	{"x":[1,1]}
1	2030-01-01	campaign	{"x":[1,1]}
1	2030-01-01	country	{"x":[1,1]}
1	2030-01-01	screen	{"x":[1,1]}
1	2030-01-01	browser	{"x":[1,1]}
1	2030-01-01	os	{"x":[1,1]}
1	2030-01-01	language	{"x":[1,1]}
\.
COPY betimes.counter_salts (site, day, salt, used_at) FROM stdin;
\.
COPY betimes.counter_settings (name, value) FROM stdin;
\.
COPY betimes.counter_sites (id, name, options) FROM stdin;
1	shop.example	{"id":1,"name":"shop.example","timezone":"Asia/Almaty","public":false,"badge":false,"listed":false,"description":"","category":"","blocked":["spam.example"]}
\.
COPY betimes.counter_visitors (site, day, visitor, marks) FROM stdin;
1	2030-01-01	1	鄀愀焀㄀ꄀ儀脀Ā䄀℀
\.
COPY betimes.guards  FROM stdin;
\.
COPY betimes.jobs (id, due_at, run_at, retain, created_at, frozen, started_at, finished_at, worker, claim, priority, attempt, attempts, interruptions, holds_key, state, queue, task, key, url, payload, result, error, lane, keeps_turn, set_at, failures) FROM stdin;
1	1798790202003295	1798790202003295	0	1798790201514527	\N	\N	\N	\N	\N	5	0	1000000	0	f	scheduled	task:counter.fold	counter.fold	\N	\N	[[1,"2030-01-01","view",1,"2030-01-01T00:00+00:00","/é","x","x","x","x","x","x","x"],[1,"2030-01-01","view",2,"2030-01-01T00:00+00:00","/é","x","x","x","x","x","x","x"]]	\N	\N	\N	f	\N	\N
\.
COPY betimes.key_locks (key) FROM stdin;
\.
COPY betimes.lane_hints (run_at, lane) FROM stdin;
\.
COPY betimes.migrations (version) FROM stdin;
1
2
3
\.
COPY betimes.rates (last_at, task) FROM stdin;
\.
COPY betimes.receipts (expires_at, status, key, digest, body) FROM stdin;
\.
COPY betimes.settings (name, value) FROM stdin;
store_id	6546b6651ab8004d
\.
COPY betimes.tallies (step, slot, amount, task, name) FROM stdin;
\.
COPY betimes.workers (id, beats, lease, void_up_to, presence, serves, status) FROM stdin;
\.
SELECT pg_catalog.setval('betimes.counter_sites_id_seq', 1, true);
SELECT pg_catalog.setval('betimes.job_ids', 1, true);
SELECT pg_catalog.setval('betimes.workers_id_seq', 1, false);
ALTER TABLE ONLY betimes.counter_migrations
    ADD CONSTRAINT counter_migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY betimes.counter_rollups
    ADD CONSTRAINT counter_rollups_pkey PRIMARY KEY (site, report, day);
ALTER TABLE ONLY betimes.counter_salts
    ADD CONSTRAINT counter_salts_pkey PRIMARY KEY (site, day);
ALTER TABLE ONLY betimes.counter_settings
    ADD CONSTRAINT counter_settings_pkey PRIMARY KEY (name);
ALTER TABLE ONLY betimes.counter_sites
    ADD CONSTRAINT counter_sites_name_key UNIQUE (name);
ALTER TABLE ONLY betimes.counter_sites
    ADD CONSTRAINT counter_sites_pkey PRIMARY KEY (id);
ALTER TABLE ONLY betimes.counter_visitors
    ADD CONSTRAINT counter_visitors_pkey PRIMARY KEY (site, day, visitor);
ALTER TABLE ONLY betimes.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY betimes.key_locks
    ADD CONSTRAINT key_locks_pkey PRIMARY KEY (key);
ALTER TABLE ONLY betimes.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY betimes.rates
    ADD CONSTRAINT rates_pkey PRIMARY KEY (task);
ALTER TABLE ONLY betimes.receipts
    ADD CONSTRAINT receipts_pkey PRIMARY KEY (key);
ALTER TABLE ONLY betimes.settings
    ADD CONSTRAINT settings_pkey PRIMARY KEY (name);
ALTER TABLE ONLY betimes.tallies
    ADD CONSTRAINT tallies_pkey PRIMARY KEY (step, slot, task, name);
ALTER TABLE ONLY betimes.workers
    ADD CONSTRAINT workers_pkey PRIMARY KEY (id);
CREATE INDEX counter_imports_part ON betimes.counter_imports USING btree (site, part);
CREATE INDEX jobs_behind ON betimes.jobs USING btree (lane, due_at, id) WHERE (state = 'behind'::text);
CREATE INDEX jobs_claimed ON betimes.jobs USING btree (worker) WHERE (state = 'running'::text);
CREATE INDEX jobs_due ON betimes.jobs USING btree (queue, priority, run_at, id) WHERE (state = 'scheduled'::text);
CREATE INDEX jobs_expiry ON betimes.jobs USING btree (((finished_at + retain))) WHERE (state = ANY (ARRAY['done'::text, 'cancelled'::text]));
CREATE INDEX jobs_key ON betimes.jobs USING btree (key, id) WHERE (key IS NOT NULL);
CREATE INDEX jobs_key_unfinished ON betimes.jobs USING btree (key, id) WHERE ((key IS NOT NULL) AND (finished_at IS NULL));
CREATE INDEX jobs_lane ON betimes.jobs USING btree (lane, id) WHERE (lane IS NOT NULL);
CREATE INDEX jobs_stopped ON betimes.jobs USING btree (state, id) WHERE (state = ANY (ARRAY['failed'::text, 'paused'::text]));
CREATE INDEX jobs_task ON betimes.jobs USING btree (task, state, id);
CREATE INDEX jobs_turn ON betimes.jobs USING btree (lane) WHERE ((lane IS NOT NULL) AND (state = ANY (ARRAY['scheduled'::text, 'running'::text])));
CREATE INDEX lane_hints_soonest ON betimes.lane_hints USING btree (run_at);
CREATE INDEX receipts_expiry ON betimes.receipts USING btree (expires_at);
CREATE CONSTRAINT TRIGGER refuse_commit AFTER INSERT ON betimes.guards DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION betimes.refuse_commit();
