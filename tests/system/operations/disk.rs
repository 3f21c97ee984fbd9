//! A small disk, filled by the cluster's own writes and by something else.

use base64::Engine;
use serde_json::json;

use crate::harness::*;

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

#[test]
fn a_disk_that_fills_does_not_lock_the_cluster() {
    sealed(|host| {
        host.run("mkdir $TROUPE_DATA_DIR && mount -t tmpfs -o size=400m,mode=700 tmpfs $TROUPE_DATA_DIR");
        let mut api = host.up();
        let noise = base64::prelude::BASE64_STANDARD.encode(Vec::from_iter((0..750_000).map(|_| rand::random::<u8>())));
        api.post(MAPS, &json!({"metadata": {"name": "big"}, "data": {"noise": noise}}));
        ["small", "spare"].into_iter().for_each(|name| drop(api.post(MAPS, &config_map(name))));
        let mut patch = |name: &str, count: usize| {
            api.call("PATCH", &format!("{MAPS}/{name}"), &json!({"data": {"count": count.to_string()}})).unwrap()
        };

        // Kept whole, these would fill the disk twice. Compaction may fall behind, but it must catch up by itself.
        for count in 0..150 {
            until("there is room", || {
                let reply = patch("big", count);
                assert!(matches!(reply.code, 200 | 507), "{reply:?}");
                reply.code == 200
            });
        }

        // Each time that Troupe gives room back, this takes nearly all of it.
        let fill = "room=$(df --output=avail -BM $TROUPE_DATA_DIR | tr -dc 0-9)
            ((room < 12)) || fallocate -l $((room - 10))M $(mktemp $TROUPE_DATA_DIR/filler.XXXXXX)";
        let refusal = until("a write is refused, and the reserve is in use", || {
            host.run(fill);
            Some(patch("small", rand::random::<u32>() as usize))
                .filter(|reply| reply.code == 507 && !host.data_dir.join("postgres/reserve").exists())
        });
        assert_contains(refusal.body["message"].as_str().unwrap(), "disk full");
        until("status says so", || host.run(format!("{fill}; troupe status || true")).contains("The disk is full"));
        assert_eq!(host.get("configmap/big")["data"]["count"], "149");
        host.run("kubectl delete configmap spare");

        host.run("rm $TROUPE_DATA_DIR/filler.*");
        assert_eq!(patch("small", 0).code, 200);
        assert_eq!(host.run("grep -c -e PANIC -e 'No space' $TROUPE_DATA_DIR/logs/postgres.log || true"), "0");
    });
}

#[test]
fn the_log_is_bounded_in_bytes() {
    sealed(|host| {
        let mut api = host.with("TROUPE_STORE__LOG_SIZE", "4Mi").up();
        let first = api.post(MAPS, &json!({"metadata": {"name": "big"}, "data": {"text": "x".repeat(1_000_000)}}));
        (0..8)
            .for_each(|count| drop(api.patch(&format!("{MAPS}/big"), &json!({"data": {"count": count.to_string()}}))));
        host.until_compacted(revision(&first) + 4);
        assert_eq!(host.sql("SELECT count(*) >= 6 FROM troupe.history WHERE name = 'big'"), "t");
    });
}
