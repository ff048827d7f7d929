-- The ledger, version 1. Times are microseconds since 1970 in UTC.

CREATE TABLE trap (
    id TEXT NOT NULL,
    epoch TEXT NOT NULL  -- new with each ledger, since seq then starts again
);

CREATE TABLE frames (
    id INTEGER PRIMARY KEY,  -- in the order they were looked at
    digest TEXT NOT NULL UNIQUE,
    time INTEGER NOT NULL,
    liner INTEGER REFERENCES liners,
    blind TEXT  -- why the trap could not see; NULL if it could
);
CREATE INDEX frames_by_time ON frames (time) WHERE blind IS NULL;

CREATE TABLE liners (
    number INTEGER PRIMARY KEY,
    first_seen INTEGER NOT NULL,
    last_frame INTEGER,  -- its marks are where they were in this frame
    frame_size REAL
);

CREATE TABLE marks (
    liner INTEGER NOT NULL REFERENCES liners,
    x0 REAL NOT NULL,
    y0 REAL NOT NULL,
    x1 REAL NOT NULL,
    y1 REAL NOT NULL,
    named INTEGER NOT NULL,
    score REAL NOT NULL,
    surplus REAL NOT NULL,
    missed INTEGER NOT NULL
);
CREATE INDEX marks_by_liner ON marks (liner);

CREATE TABLE catches (
    seq INTEGER PRIMARY KEY REFERENCES outbox,  -- whose payload has the box, the crop and the rest
    liner INTEGER NOT NULL REFERENCES liners,
    time INTEGER NOT NULL,
    label TEXT NOT NULL
);
CREATE INDEX catches_by_time ON catches (time, label);
CREATE INDEX catches_by_liner ON catches (liner, label);

CREATE TABLE alerts (
    raised_seq INTEGER PRIMARY KEY REFERENCES outbox,
    cleared_seq INTEGER REFERENCES outbox,
    rule TEXT NOT NULL
);
CREATE UNIQUE INDEX one_open_alert_per_rule ON alerts (rule) WHERE cleared_seq IS NULL;

CREATE TABLE outbox (
    seq INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    delivered INTEGER NOT NULL DEFAULT 0,
    payload TEXT NOT NULL
);
CREATE INDEX outbox_waiting ON outbox (seq) WHERE NOT delivered;
CREATE INDEX outbox_alerts_first ON outbox (kind != 'alert', seq) WHERE NOT delivered;

CREATE TABLE commands (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE
);
