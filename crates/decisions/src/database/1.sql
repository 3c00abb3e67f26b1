CREATE TABLE kanon_decisions (
    id text PRIMARY KEY,
    time timestamptz NOT NULL,
    -- These two grow with a controller's repeats, and count in place of those in the record.
    last_time timestamptz NOT NULL,
    count bigint NOT NULL,
    written timestamptz NOT NULL DEFAULT now(),
    cluster text NOT NULL,
    username text NOT NULL,
    namespace text NOT NULL,
    workload text NOT NULL,
    -- Each is a result, a space and a policy, the gravest first.
    causes text[] NOT NULL,
    record json NOT NULL,
    request text
);
CREATE INDEX ON kanon_decisions (time);
CREATE INDEX ON kanon_decisions (written);

CREATE TABLE kanon_policies (
    id text PRIMARY KEY,
    cluster text NOT NULL,
    namespace text NOT NULL,
    last_used timestamptz NOT NULL,
    policies text NOT NULL
);

CREATE TABLE kanon_usage (
    cluster text,
    namespace text,
    hour timestamptz,
    bytes bigint NOT NULL,
    PRIMARY KEY (cluster, namespace, hour)
);

CREATE TABLE kanon_gaps (
    id text PRIMARY KEY,
    cluster text NOT NULL,
    replica text NOT NULL,
    namespace text,
    cause text NOT NULL,
    began timestamptz NOT NULL,
    ended timestamptz NOT NULL,
    count bigint
);

CREATE TABLE kanon_replicas (
    id text PRIMARY KEY,
    cluster text NOT NULL,
    name text NOT NULL,
    started timestamptz NOT NULL,
    complete_until timestamptz NOT NULL,
    reported timestamptz NOT NULL,
    stopped boolean NOT NULL,
    -- For one that did not stop in order: when it was found to be gone.
    gone timestamptz
);

-- The default compression takes several times the CPU. Not every server is built with this one.
DO $$ BEGIN
    EXECUTE 'ALTER TABLE kanon_decisions ALTER request SET COMPRESSION lz4';
EXCEPTION WHEN feature_not_supported OR syntax_error THEN
END $$;
