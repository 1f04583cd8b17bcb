-- The cast gives the first extent.
CREATE INDEX problems_by_family ON problems (family, device, threads, CAST(extents AS INTEGER));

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
