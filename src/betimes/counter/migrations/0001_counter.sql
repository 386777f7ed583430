-- `database.py` fills in the braces for each kind of store.

-- `options` is JSON. Ids are never reused, because spooled hits carry them.
CREATE TABLE {counter}sites (
    id      {new_id},
    name    text NOT NULL UNIQUE,
    options text NOT NULL
);

-- One report for one day, as JSON: each value's views and visitors, in order of first sight.
CREATE TABLE {counter}rollups (
    site   integer NOT NULL,
    day    text NOT NULL,
    report text NOT NULL,
    counts text NOT NULL,
    PRIMARY KEY (site, report, day)
);

CREATE TABLE {counter}salts (
    site    integer NOT NULL,
    day     text NOT NULL,
    salt    text NOT NULL,
    used_at bigint NOT NULL,
    PRIMARY KEY (site, day)
);

-- A character in `marks` for each value under which a visitor has been counted that day.
CREATE TABLE {counter}visitors (
    site    integer NOT NULL,
    day     text NOT NULL,
    visitor bigint NOT NULL,
    marks   text NOT NULL,
    PRIMARY KEY (site, day, visitor)
) {clustered};

-- The parts of logs that have been imported. `trail` has four hex digits for each line.
CREATE TABLE {counter}imports (
    site  integer NOT NULL,
    part  text NOT NULL,
    trail text NOT NULL
);

CREATE INDEX {index}imports_part ON {counter}imports (site, part);

CREATE TABLE {counter}settings (
    name  text PRIMARY KEY,
    value text NOT NULL
);
