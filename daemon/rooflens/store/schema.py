"""The store's migrations. The format version is the number that have been applied. Append; never edit."""

MIGRATIONS = [
    """
    CREATE TABLE ceilings (
        device TEXT NOT NULL, probe TEXT NOT NULL, value TEXT NOT NULL,
        rounds INTEGER NOT NULL, quiet INTEGER NOT NULL, measured_at TEXT NOT NULL,
        PRIMARY KEY (device, probe));

    CREATE TABLE texts (digest TEXT PRIMARY KEY, compressed BLOB NOT NULL);
    CREATE TABLE files (
        version TEXT NOT NULL, path TEXT NOT NULL, digest TEXT NOT NULL, is_text INTEGER NOT NULL,
        PRIMARY KEY (version, path)) WITHOUT ROWID;
    CREATE INDEX files_by_digest ON files (digest);

    CREATE TABLE runs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        path TEXT NOT NULL, kernel TEXT NOT NULL, point TEXT NOT NULL, setup TEXT,
        version TEXT NOT NULL, compared_version TEXT, is_latest INTEGER NOT NULL,
        measured_at TEXT NOT NULL, median_us REAL, record BLOB NOT NULL);
    CREATE INDEX runs_by_point ON runs (path, kernel, point, id);
    CREATE INDEX latest_runs ON runs (is_latest, path, kernel);
    CREATE INDEX runs_by_version ON runs (version);
    CREATE INDEX runs_by_compared_version ON runs (compared_version);
    CREATE INDEX runs_by_age ON runs (measured_at);

    CREATE TABLE baselines (
        path TEXT NOT NULL, kernel TEXT NOT NULL, point TEXT NOT NULL, setup TEXT NOT NULL,
        run INTEGER NOT NULL, kind TEXT NOT NULL, shared_version TEXT,
        PRIMARY KEY (path, kernel, point, setup));
    CREATE INDEX baselines_by_run ON baselines (run)
    """,
    """
    CREATE TABLE setups (fingerprint TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE traces (key TEXT PRIMARY KEY, expression TEXT NOT NULL, record BLOB NOT NULL);
    CREATE INDEX traces_by_expression ON traces (expression)
    """,
    """
    ALTER TABLE runs ADD COLUMN target TEXT NOT NULL DEFAULT 'local';
    DROP INDEX runs_by_point;
    CREATE INDEX runs_by_point ON runs (path, kernel, point, target, id);

    ALTER TABLE baselines RENAME TO local_baselines;
    CREATE TABLE baselines (
        path TEXT NOT NULL, kernel TEXT NOT NULL, point TEXT NOT NULL, target TEXT NOT NULL, setup TEXT NOT NULL,
        run INTEGER NOT NULL, kind TEXT NOT NULL, shared_version TEXT,
        PRIMARY KEY (path, kernel, point, target, setup));
    INSERT INTO baselines SELECT path, kernel, point, 'local', setup, run, kind, shared_version FROM local_baselines;
    DROP TABLE local_baselines;
    CREATE INDEX baselines_by_run ON baselines (run)
    """,
    """
    CREATE TABLE problems (solution TEXT PRIMARY KEY, problem TEXT NOT NULL)
    """,
]
