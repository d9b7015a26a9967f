"""The registry's schema. A released script is never edited: a change is a new script at the end."""

import sqlite3

from clmtracing.errors import CLMTracingError

SCRIPTS = (
    """
    CREATE TABLE watermarks (
        id INTEGER PRIMARY KEY,
        name TEXT NOT NULL,
        normalised TEXT NOT NULL UNIQUE,
        folder TEXT NOT NULL UNIQUE,
        created TEXT NOT NULL,
        design TEXT NOT NULL,
        training TEXT
    );
    CREATE TABLE recipients (
        watermark INTEGER NOT NULL REFERENCES watermarks,
        normalised TEXT NOT NULL,
        name TEXT NOT NULL,
        symbols BLOB,
        typed_code TEXT,
        issued TEXT NOT NULL,
        revoked TEXT,
        PRIMARY KEY (watermark, normalised),
        UNIQUE (watermark, symbols),
        CHECK ((symbols IS NULL) != (typed_code IS NULL))
    ) WITHOUT ROWID;
    CREATE TABLE tokens (
        watermark INTEGER NOT NULL,
        normalised TEXT NOT NULL,
        hash BLOB NOT NULL UNIQUE,
        PRIMARY KEY (watermark, normalised),
        FOREIGN KEY (watermark, normalised) REFERENCES recipients
    ) WITHOUT ROWID;
    CREATE TABLE downloads (
        watermark INTEGER NOT NULL REFERENCES watermarks,
        at TEXT NOT NULL,
        recipient TEXT NOT NULL,
        address TEXT NOT NULL,
        file TEXT NOT NULL,
        start INTEGER NOT NULL,
        length INTEGER NOT NULL
    );
    CREATE TABLE exposures (
        watermark INTEGER NOT NULL REFERENCES watermarks,
        trigger INTEGER NOT NULL,
        place TEXT NOT NULL,
        at TEXT NOT NULL,
        PRIMARY KEY (watermark, trigger, place)
    );
    CREATE TABLE traces (
        id INTEGER PRIMARY KEY,
        watermark INTEGER NOT NULL REFERENCES watermarks,
        record TEXT NOT NULL
    );
    CREATE TABLE commitments (
        watermark INTEGER NOT NULL REFERENCES watermarks,
        signed TEXT NOT NULL,
        leaves BLOB NOT NULL
    );
    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        kind TEXT NOT NULL,
        watermark TEXT,
        subject TEXT NOT NULL,
        queue TEXT NOT NULL,
        arguments TEXT NOT NULL,
        created TEXT NOT NULL,
        state TEXT NOT NULL DEFAULT 'queued',
        pid INTEGER,
        stage TEXT NOT NULL DEFAULT '',
        done INTEGER NOT NULL DEFAULT 0,
        total INTEGER NOT NULL DEFAULT 1,
        seconds_left REAL,
        error TEXT,
        result TEXT
    );
    CREATE INDEX jobs_by_state ON jobs (state);
    CREATE TABLE job_events (
        job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
        event TEXT NOT NULL
    );
    CREATE INDEX job_events_by_job ON job_events (job);
    CREATE TABLE studies (
        title TEXT PRIMARY KEY,
        created TEXT NOT NULL,
        plan TEXT NOT NULL
    );
    CREATE TABLE results (
        key TEXT NOT NULL,
        study TEXT NOT NULL REFERENCES studies,
        model TEXT NOT NULL,
        method TEXT NOT NULL,
        record TEXT NOT NULL,
        PRIMARY KEY (key, study, model, method)
    );
    """,
    """
    CREATE TABLE cater_rules (
        normalised TEXT PRIMARY KEY,
        name TEXT NOT NULL,
        created TEXT NOT NULL,
        rules TEXT NOT NULL
    );
    CREATE TABLE cater_customers (
        rules TEXT NOT NULL REFERENCES cater_rules,
        normalised TEXT NOT NULL,
        name TEXT NOT NULL,
        PRIMARY KEY (rules, normalised)
    ) WITHOUT ROWID;
    """,
)


def migrate(database: sqlite3.Connection) -> None:
    if _version(database) == len(SCRIPTS):
        return
    with database:
        database.execute("BEGIN IMMEDIATE")  # Another process may be migrating too, so the version is read again.
        for script in SCRIPTS[_version(database) :]:
            for statement in script.split(";"):
                database.execute(statement)
        database.execute(f"PRAGMA user_version = {len(SCRIPTS)}")


def _version(database: sqlite3.Connection) -> int:
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > len(SCRIPTS):
        raise CLMTracingError("This workspace was written by a newer CLMTracing: upgrade to open it.")
    return version
