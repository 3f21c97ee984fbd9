//! With no spare to turn to, clients are told to come back, nothing answered is lost, and all recovers unaided.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rand::distr::{Alphanumeric, SampleString};
use serde_json::json;

use super::postgres::{AS_POSTGRES, BINARIES};
use crate::harness::*;

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

/// Writes ConfigMaps that do not compress, and remembers those that were answered.
struct Writer {
    api: Api,
    answered: Vec<String>,
    disk_fills: bool,
}

impl Writer {
    fn write(&mut self) -> bool {
        let noise = Alphanumeric.sample_string(&mut rand::rng(), 100_000);
        let map = json!({"metadata": {"generateName": "map-"}, "data": {"noise": noise}});
        let reply = self.api.call("POST", MAPS, &map).unwrap();
        if reply.code == 201 {
            self.answered.push(name(&reply.body).into());
        } else if self.disk_fills && reply.code == 507 {
            assert_contains(reply.body["message"].as_str().unwrap(), "disk full");
        } else {
            assert_eq!((reply.code, &reply.body["details"]["retryAfterSeconds"]), (503, &json!(1)), "{reply:?}");
        }
        reply.code == 201
    }

    /// Gives the revision that the cluster has reached.
    fn assert_recovers(&mut self, host: &Host) -> i64 {
        until("writes are taken again", || self.write());
        until("every actor runs", || host.attempt("troupe status >&2"));
        let stored = until("a list is answered", || host.attempt("kubectl get configmaps"));
        self.answered.iter().for_each(|name| assert_contains(&stored, name));
        revision(&self.api.get("/api/v1/namespaces"))
    }
}

#[test]
fn a_full_disk_loses_nothing() {
    sealed(|host| {
        host.run("mkdir $TROUPE_DATA_DIR && mount -t tmpfs -o size=256m,mode=700 disk $TROUPE_DATA_DIR");
        let mut writer =
            Writer { api: host.with("TROUPE_CHANGE_WINDOW", "1s").up(), answered: Vec::new(), disk_fills: true };
        assert!(writer.write());
        let fill = "cat /dev/zero >>$TROUPE_DATA_DIR/filler";
        assert_contains(&host.refused(fill), "No space left");
        for _ in 0..3 {
            until("a write is refused", || !writer.write());
        }
        // The servers must also be started again and again, until there is room.
        ["postgres", "nats-server"].iter().for_each(|server| host.kill(server));
        host.refused(fill);
        until("a write is refused", || !writer.write());

        host.run("rm $TROUPE_DATA_DIR/filler");
        host.until_compacted(writer.assert_recovers(&host));
    });
}

/// A frozen server is the harder case: unlike a dead one, it refuses nothing.
#[test]
fn without_postgres_or_nats_clients_are_told_to_retry() {
    sealed(|host| {
        let host = start_outside_servers(&host).with("TROUPE_CHANGE_WINDOW", "1s");
        host.run_roles("store", "store");
        host.run_roles("api", "api");
        host.run(
            "for part in certificate key; do
                      kubectl config view --raw -o jsonpath={..client-$part-data} | base64 -d
                  done >admin.pem",
        );
        let mut writer = Writer { api: host.api(), answered: Vec::new(), disk_fills: false };
        for server in ["postgres", "nats-server"] {
            assert!(writer.write());
            let frozen = processes_named(server);
            // One of Postgres's workers may have ended since it was listed.
            let signal = |signal| frozen.iter().filter(|id| kill(Pid::from_raw(**id), signal).is_ok()).count();
            assert_ne!(signal(Signal::SIGSTOP), 0);
            assert!(!writer.write());
            let read = host.run(format!("curl -ksi --cert admin.pem https://127.0.0.1:6443{MAPS}")).to_lowercase();
            [" 503", "retry-after: 1"].iter().for_each(|part| assert_contains(&read, part));
            signal(Signal::SIGCONT);

            let compacted = format!("SELECT revision >= {} FROM troupe.horizon", writer.assert_recovers(&host));
            until("compaction resumes", || host.psql("postgres://postgres@127.0.0.1/postgres", &compacted) == "t");
            until("it has no lag", || host.run("kubectl get --raw /metrics").contains("compaction_lag_seconds 0.0\n"));
        }
    });
}

/// As after a failover to an asynchronous standby. Were revisions used again, every cache would keep the lost writes.
#[test]
fn a_database_that_has_gone_back_starts_a_new_generation() {
    sealed(|host| {
        let host = start_outside_servers(&host);
        host.run_roles("store", "store");
        host.run_roles("api", "api");
        let while_stopped = |line: &str| {
            let control =
                format!("{AS_POSTGRES} {BINARIES}/pg_ctl -D outside-postgres --log logs/outside-postgres.log");
            host.run(format!("{control} stop; {line}; {control} start"));
        };
        let mut api = host.api();
        let mut create = |name| {
            let made =
                until("it is made", || api.call("POST", MAPS, &config_map(name)).ok().filter(|it| it.code == 201));
            revision(&made.body)
        };
        create("kept");
        while_stopped("cp -a outside-postgres copy");
        let lost = create("lost");
        while_stopped("rm -r outside-postgres && mv copy outside-postgres");
        assert!(create("new") > lost);

        assert_eq!(names(&api.get(MAPS)), ["kept", "new"]);
        let (kind, status) = api.watch(MAPS, &format!("resourceVersion={lost}")).unwrap().next().unwrap();
        assert_eq!((&*kind, &status["code"]), ("ERROR", &json!(410)));
    });
}
