//! Looking into Postgres, and getting in its way, as a user of `psql` could.

use super::{Host, until};

/// Shell that puts Postgres's binaries on `PATH`.
pub const FIND_POSTGRES: &str = "PATH=$(printf '%s\\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1):$PATH";

impl Host {
    /// Runs SQL in the database that `troupe up` used. Rows come as lines, with `|` between columns.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> String {
        self.psql(&self.read("database-url"), statements)
    }

    #[track_caller]
    pub fn psql(&self, url: &str, statements: &str) -> String {
        self.feed(format!("{FIND_POSTGRES}; psql -XAtq -v ON_ERROR_STOP=1 '{url}'"), statements)
    }

    /// Makes a write to an object called `name` stop just short of its commit, with its revision taken.
    pub fn hold_commit_of(&self, name: &str) -> Hold<'_> {
        self.sql(&format!(
            "CREATE TABLE public.gate AS SELECT;
             CREATE FUNCTION public.wait_at_gate() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                 WHILE EXISTS (SELECT FROM public.gate) LOOP PERFORM pg_sleep(0.05); END LOOP;
                 RETURN NULL;
             END $$;
             CREATE TRIGGER hold AFTER INSERT ON troupe.changes FOR EACH ROW WHEN (NEW.name = '{name}')
                 EXECUTE FUNCTION public.wait_at_gate();"
        ));
        Hold(self)
    }

    /// Whether any session of Postgres meets a condition on `pg_stat_activity`.
    pub fn has_session(&self, condition: &str) -> bool {
        self.sql(&format!("SELECT count(*) FROM pg_stat_activity WHERE {condition}")) != "0"
    }

    /// Waits until the log no longer holds `revision`.
    pub fn until_compacted(&self, revision: i64) {
        until("the log is compacted", || {
            self.sql(&format!("SELECT revision >= {revision} FROM troupe.horizon")) == "t"
        });
    }
}

pub struct Hold<'a>(&'a Host);

impl Hold<'_> {
    pub fn until_reached(&self) {
        until("the write is held", || self.0.has_session("wait_event = 'PgSleep'"));
    }

    pub fn release(self) {
        self.0.sql("DELETE FROM public.gate");
    }
}
