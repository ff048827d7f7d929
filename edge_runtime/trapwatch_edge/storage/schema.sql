-- The ledger, at its present version; migrations.py brings older ones here.
-- Times are microseconds since 1970 in UTC.

CREATE TABLE trap (
    id TEXT NOT NULL,
    epoch TEXT NOT NULL,  -- new with each ledger, since seq then starts again
    machine TEXT NOT NULL,  -- JSON; see identity.py
    client TEXT NOT NULL DEFAULT ''  -- its name at the broker; new on another computer
);

-- Small records that are read and replaced whole, as JSON.
CREATE TABLE notes (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
) WITHOUT ROWID;

CREATE TABLE frames (
    id INTEGER PRIMARY KEY,
    digest TEXT NOT NULL UNIQUE,
    live INTEGER NOT NULL  -- a camera's frames never come again, so only the latest are kept
);
CREATE INDEX live_frames ON frames (id) WHERE live;

CREATE TABLE liners (
    number INTEGER PRIMARY KEY,
    time INTEGER NOT NULL,  -- when it was put in
    reason TEXT NOT NULL,
    turn INTEGER NOT NULL UNIQUE  -- the highest is in the trap now
);

-- The tracker's state for the latest liners. Number 0 is a surface that has yet to prove a liner.
CREATE TABLE tracks (
    liner INTEGER PRIMARY KEY,
    facts TEXT NOT NULL,  -- JSON
    arrays BLOB NOT NULL  -- NumPy's .npz, one array for each named column
);

CREATE TABLE catches (
    seq INTEGER PRIMARY KEY,  -- in the outbox, whose payload keeps the model's own answer
    id TEXT NOT NULL,
    liner INTEGER NOT NULL,
    time INTEGER NOT NULL,
    arrived_after INTEGER,
    label TEXT,  -- after revisions; NULL for debris
    version INTEGER NOT NULL DEFAULT 0,
    corrected INTEGER NOT NULL DEFAULT 0,  -- the version of the latest correction by a person
    picture_bytes INTEGER NOT NULL  -- 0 once it is pruned
);
CREATE INDEX catches_by_time ON catches (time, label);
CREATE INDEX catches_by_id ON catches (id);
CREATE INDEX catches_with_pictures ON catches (seq) WHERE picture_bytes > 0;

-- Running sums over the catches, so that no question takes longer as the seasons pass.
CREATE TABLE tallies (
    scope TEXT NOT NULL,  -- all, liner, day or picture_bytes
    number INTEGER NOT NULL,  -- of the liner or the day; otherwise 0
    label TEXT NOT NULL,
    count INTEGER NOT NULL,
    PRIMARY KEY (scope, number, label)
) WITHOUT ROWID;

-- The role of each label that was ever counted, for those that the present model lacks.
CREATE TABLE labels (
    label TEXT PRIMARY KEY,
    role TEXT NOT NULL
) WITHOUT ROWID;

CREATE TABLE open_alerts (
    rule TEXT PRIMARY KEY,
    seq INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TABLE commands (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE
);

CREATE TABLE outbox (
    seq INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    delivered INTEGER NOT NULL DEFAULT 0,
    payload TEXT NOT NULL
);
CREATE INDEX outbox_alerts_first ON outbox (kind != 'alert', seq) WHERE NOT delivered;
