-- "DAPH". Times of day are milliseconds since 1970.
PRAGMA application_id = 0x44415048;

CREATE TABLE kernels (
    key        TEXT PRIMARY KEY,
    definition TEXT NOT NULL
) STRICT;

-- A kernel at given sizes on a given device: what one winner is good for.
CREATE TABLE problems (
    id          INTEGER PRIMARY KEY,
    kernel      TEXT NOT NULL REFERENCES kernels,
    sizes       TEXT NOT NULL,
    device      TEXT NOT NULL,
    threads     INTEGER NOT NULL,
    name        TEXT NOT NULL,
    description TEXT NOT NULL,
    family      TEXT NOT NULL,
    kin         TEXT NOT NULL,
    extents     TEXT NOT NULL,
    UNIQUE (kernel, sizes, device, threads)
) STRICT;
CREATE INDEX problems_by_kin ON problems (kin, device);
-- The cast gives the first extent.
CREATE INDEX problems_by_family ON problems (family, device, threads, CAST(extents AS INTEGER));

CREATE TABLE searches (
    id         INTEGER PRIMARY KEY,
    problem    INTEGER NOT NULL REFERENCES problems,
    technique  TEXT NOT NULL,
    seed       INTEGER NOT NULL,
    generator  TEXT NOT NULL,
    started_at INTEGER NOT NULL
) STRICT;
CREATE INDEX searches_by_problem ON searches (problem);

CREATE TABLE trials (
    id        INTEGER PRIMARY KEY,
    search    INTEGER NOT NULL REFERENCES searches,
    elapsed_s REAL NOT NULL,
    config    TEXT NOT NULL,
    pins      TEXT NOT NULL,
    outcome   TEXT NOT NULL CHECK (outcome IN ('timed', 'timeout', 'rejected')),
    seconds   REAL,
    reason    TEXT
) STRICT;
CREATE INDEX trials_by_search ON trials (search);

CREATE TABLE winners (
    problem   INTEGER PRIMARY KEY REFERENCES problems,
    search    INTEGER NOT NULL REFERENCES searches,
    config    TEXT NOT NULL,
    pins      TEXT NOT NULL,
    best_s    REAL,
    default_s REAL,
    stored_at INTEGER NOT NULL
) STRICT;

-- Code takes its sizes at run time, so problems that share a configuration share it.
CREATE TABLE code (
    id       INTEGER PRIMARY KEY,
    kernel   TEXT NOT NULL,
    device   TEXT NOT NULL,
    threads  INTEGER NOT NULL,
    config   TEXT NOT NULL,
    compiler TEXT NOT NULL,
    checksum BLOB NOT NULL,
    object   BLOB NOT NULL,
    UNIQUE (kernel, device, threads, config)
) STRICT;

-- One call of `daphne bench`.
CREATE TABLE runs (
    id         INTEGER PRIMARY KEY,
    started_at INTEGER NOT NULL,
    label      TEXT NOT NULL,
    device     TEXT NOT NULL,
    threads    INTEGER NOT NULL
) STRICT;

CREATE TABLE timings (
    run       INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    benchmark TEXT NOT NULL,
    kernels   TEXT NOT NULL,
    seconds   REAL NOT NULL,
    low_s     REAL NOT NULL,
    high_s    REAL NOT NULL,
    verdict   TEXT NOT NULL,
    PRIMARY KEY (run, benchmark)
) STRICT;

CREATE TABLE baselines (
    name      TEXT NOT NULL,
    device    TEXT NOT NULL,
    threads   INTEGER NOT NULL,
    benchmark TEXT NOT NULL,
    checksum  BLOB NOT NULL,
    snapshot  TEXT NOT NULL,
    PRIMARY KEY (name, device, threads, benchmark)
) STRICT;

CREATE TABLE rooflines (
    device  TEXT NOT NULL,
    threads INTEGER NOT NULL,
    rates   TEXT NOT NULL,
    PRIMARY KEY (device, threads)
) STRICT;
