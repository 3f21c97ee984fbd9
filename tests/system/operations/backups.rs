//! `troupe backup` and `troupe restore`.

use serde_json::json;

use crate::harness::*;

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

#[test]
fn a_restore_reuses_no_revision_and_sends_every_watcher_to_list_again() {
    sealed(|host| {
        let mut api = host.up();
        let mut kept = config_map("kept");
        kept["data"] = json!({"k": "a\u{0}b\n\\.\n\tü\\"});
        let kept = api.post(MAPS, &kept);
        host.run("kubectl create secret generic s --from-literal k=v && troupe backup saved.sql");
        let lost = revision(&api.post(MAPS, &config_map("lost")));
        assert_contains(&host.refused("troupe restore saved.sql"), "stop it with `troupe down`");

        host.run("troupe down; head -n -1 saved.sql >short.sql; sed '1s/[0-9]*$/999/' saved.sql >newer.sql");
        host.run("head -c 32 /dev/urandom | base64 >other-key");
        for (command, cause) in [
            ("troupe restore short.sql", "cut short"),
            ("troupe restore newer.sql", "a newer Troupe"),
            ("troupe restore other-key", "not a Troupe backup"),
            ("TROUPE_ROOT_KEY_FILE=other-key troupe restore saved.sql", "root key does not open"),
        ] {
            assert_contains(&host.refused(command), cause);
        }
        host.run("troupe restore saved.sql");
        assert_eq!(host.run("grep -lc '\"name\":\"lost\"' $TROUPE_DATA_DIR/backups/* | wc -l"), "1");

        let mut api = host.up();
        assert_eq!(api.get(&format!("{MAPS}/kept")), kept);
        assert!(!names(&api.get(MAPS)).contains(&"lost"));
        let after = revision(&api.post(MAPS, &config_map("after")));
        assert!(after > lost + 1_000_000_000);
        for resumed in [lost, revision(&kept)] {
            let (kind, status) = api.watch(MAPS, &format!("resourceVersion={resumed}")).unwrap().next().unwrap();
            assert_eq!((kind.as_str(), &status["code"]), ("ERROR", &json!(410)));
        }

        host.run("troupe down");
        let elsewhere = Host::new("elsewhere");
        assert_contains(&elsewhere.refused("troupe restore saved.sql"), "TROUPE_ROOT_KEY_FILE");
        let elsewhere = elsewhere.with("TROUPE_ROOT_KEY_FILE", host.data_dir.join("secrets/root-key").display());
        elsewhere.run("troupe restore saved.sql");
        assert!(revision(&elsewhere.up().post(MAPS, &config_map("after"))) > after);
        assert_eq!(elsewhere.get("secret/s")["data"]["k"], "dg==");
    });
}
