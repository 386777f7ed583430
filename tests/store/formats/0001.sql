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
CREATE SEQUENCE betimes.job_ids
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
SET default_tablespace = '';
SET default_table_access_method = heap;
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
    error text
)
WITH (autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='10000', vacuum_index_cleanup='on', vacuum_truncate=off);
CREATE TABLE betimes.migrations (
    version integer NOT NULL
);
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
CREATE TABLE betimes.workers (
    id bigint NOT NULL,
    beats bigint DEFAULT 0 NOT NULL,
    lease bigint NOT NULL,
    void_up_to bigint DEFAULT 0 NOT NULL,
    presence uuid NOT NULL,
    serves text[] NOT NULL
);
ALTER TABLE betimes.workers ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME betimes.workers_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
COPY betimes.jobs (id, due_at, run_at, retain, created_at, frozen, started_at, finished_at, worker, claim, priority, attempt, attempts, interruptions, holds_key, state, queue, task, key, url, payload, result, error) FROM stdin;
4	4798774883543517	4798774883543517	3000000000000000	1798774883543517	\N	\N	\N	\N	\N	5	0	20	0	t	scheduled	task:build	build	scheduled	\N	{"house":"färm"}	\N	\N
5	4798774883544804	4798774883544804	3000000000000000	1798774883544804	2999999999997499	\N	\N	\N	\N	5	0	20	0	t	paused	task:build	build	paused	\N	{"house":"färm"}	\N	\N
6	4798774883546045	4798774883546045	3000000000000000	1798774883546045	2999999999997586	\N	1798774883548459	\N	\N	5	0	20	0	f	cancelled	task:build	build	cancelled	\N	{"house":"färm"}	\N	\N
3	1798774883542041	1798774883542041	3000000000000000	1798774883542041	\N	1798774883559613	\N	1	1	5	1	20	0	t	running	task:build	build	running	\N	{"house":"färm"}	\N	\N
1	1798774883537884	1798774883537884	3000000000000000	1798774883537884	\N	1798774883549164	1798774883549164	\N	1	5	1	20	0	f	done	task:build	build	done	\N	{"house":"färm"}	"färm"	\N
2	1798774883540541	1798774883540541	3000000000000000	1798774883540541	\N	1798774883549164	1798774883549164	\N	1	5	1	20	0	f	failed	task:build	build	failed	\N	{"house":"färm"}	\N	no
\.
COPY betimes.migrations (version) FROM stdin;
1
\.
COPY betimes.receipts (expires_at, status, key, digest, body) FROM stdin;
1798861283549641	200	named	\\x646967657374	\\x7b7d
\.
COPY betimes.settings (name, value) FROM stdin;
store_id	d140a755a55e5e97
\.
COPY betimes.workers (id, beats, lease, void_up_to, presence, serves) FROM stdin;
1	0	1	0	56567cf8-ca06-4fa9-9608-eeaf4d92f0d9	{}
\.
SELECT pg_catalog.setval('betimes.job_ids', 6, true);
SELECT pg_catalog.setval('betimes.workers_id_seq', 1, true);
ALTER TABLE ONLY betimes.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY betimes.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY betimes.receipts
    ADD CONSTRAINT receipts_pkey PRIMARY KEY (key);
ALTER TABLE ONLY betimes.settings
    ADD CONSTRAINT settings_pkey PRIMARY KEY (name);
ALTER TABLE ONLY betimes.workers
    ADD CONSTRAINT workers_pkey PRIMARY KEY (id);
CREATE INDEX jobs_claimed ON betimes.jobs USING btree (worker) WHERE (state = 'running'::text);
CREATE INDEX jobs_due ON betimes.jobs USING btree (queue, priority, run_at, id) WHERE (state = 'scheduled'::text);
CREATE INDEX jobs_expiry ON betimes.jobs USING btree (((finished_at + retain))) WHERE (state = ANY (ARRAY['done'::text, 'cancelled'::text]));
CREATE INDEX jobs_key ON betimes.jobs USING btree (key, id) WHERE (key IS NOT NULL);
CREATE INDEX jobs_key_unfinished ON betimes.jobs USING btree (key, id) WHERE ((key IS NOT NULL) AND (finished_at IS NULL));
CREATE INDEX jobs_stopped ON betimes.jobs USING btree (state, id) WHERE (state = ANY (ARRAY['failed'::text, 'paused'::text]));
CREATE INDEX receipts_expiry ON betimes.receipts USING btree (expires_at);
