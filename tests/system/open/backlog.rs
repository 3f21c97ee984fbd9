//! Dead history: a huge backlog is worked off in small steps, under writes and beside a reader that will not let go.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use super::MAPS;
use crate::harness::*;

const RENEWALS: i64 = 1_000_000;

#[test]
fn a_million_lease_renewals_are_compacted_in_bounded_steps() {
    sealed(|host| {
        let host = host.with("TROUPE_CHANGE_WINDOW", "1s").with("TROUPE_STORE__SQL_TIMEOUT", "2s");
        host.up().post(MAPS, &config_map("steady"));
        let reader = host.run("troupe sql --url");
        // Postgres outlives Troupe, and nothing compacts.
        host.kill("troupe");
        let piled_to = host.sql(&format!(
            r#"INSERT INTO troupe.changes
                   (revision, api_group, resource, namespace, name, body, previous_revision, previous_body, author, at)
               SELECT revision + n, 'coordination.k8s.io', 'leases', 'default', 'l', body, revision + n - 1, body, 'a', now()
               FROM troupe.head, generate_series(1, {RENEWALS}) n, (VALUES ('{{"holderIdentity":"a"}}')) lease (body);
               CREATE TABLE public.steps (removed bigint);
               CREATE FUNCTION public.note_step() RETURNS trigger LANGUAGE plpgsql
                   AS $$ BEGIN INSERT INTO public.steps SELECT count(*) FROM removed; RETURN NULL; END $$;
               CREATE TRIGGER note AFTER DELETE ON troupe.changes REFERENCING OLD TABLE AS removed
                   EXECUTE FUNCTION public.note_step();
               UPDATE troupe.head SET revision = revision + {RENEWALS} RETURNING revision"#
        ));

        let mut api = host.up();
        let done = AtomicBool::new(false);
        let statements = "-c 'SET statement_timeout = 0' -c 'BEGIN ISOLATION LEVEL REPEATABLE READ'";
        let statements = format!("{statements} -c 'SELECT count(*) FROM objects' -c 'SELECT pg_sleep(1000)'");
        let mut long_reader = host.spawn("reader", format!("psql -X '{reader}' {statements}"));
        let writes = std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                let write = |number: &u32| {
                    let map = api.patch(&format!("{MAPS}/steady"), &json!({"data": {"n": number.to_string()}}));
                    assert!(api.get(MAPS)["items"].as_array().unwrap().iter().any(|item| item["data"] == map["data"]));
                    std::thread::sleep(std::time::Duration::from_millis(20));
                    !done.load(Ordering::Relaxed)
                };
                (0..).take_while(write).count() + 1
            });
            let waits = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                long_reader.wait_for("terminating connection");
                host.until_compacted(piled_to.parse().unwrap());
            }));
            done.store(true, Ordering::Relaxed);
            waits.unwrap();
            writer.join().unwrap()
        });

        assert_eq!(
            host.sql(&format!("SELECT max(removed) <= 500, sum(removed) >= {RENEWALS} FROM public.steps")),
            "t|t"
        );
        let kept =
            "SELECT count(*) FILTER (WHERE name = 'l'), count(*) FILTER (WHERE name = 'steady') FROM k8s.history";
        assert_eq!(host.sql(kept), format!("0|{}", writes + 1));
    });
}
