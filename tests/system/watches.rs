//! Watches while the log is compacted under them.

use serde_json::json;

use crate::harness::*;

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

#[test]
fn a_deletion_at_the_edge_of_the_log_is_never_passed_over() {
    sealed(|host| {
        let mut api = host.up();
        api.post(MAPS, &config_map("doomed"));
        api.delete(&format!("{MAPS}/doomed"));
        let deleted_at: i64 =
            host.sql("SELECT max(revision) FROM troupe.changes WHERE name = 'doomed'").parse().unwrap();
        api.post(MAPS, &config_map("later"));
        let first_event = |api: &Api| api.watch(MAPS, &format!("resourceVersion={}", deleted_at - 1)).unwrap().next();
        let compact_to = |revision: i64| {
            host.sql(&format!("SELECT troupe.compact('0 s', 0, {revision} - revision) FROM troupe.horizon"));
            host.until_compacted(revision);
        };

        compact_to(deleted_at - 1);
        let (kind, object) = first_event(&api).unwrap();
        assert_eq!((kind.as_str(), name(&object), revision(&object)), ("DELETED", "doomed", deleted_at));

        compact_to(deleted_at);
        let (kind, object) = first_event(&api).unwrap();
        assert!(kind == "DELETED" || (kind == "ERROR" && object["code"] == 410), "{kind} {object}");
    });
}

#[test]
fn bookmarks_keep_a_quiet_watch_from_expiring() {
    sealed(|host| {
        let mut api = host.with("TROUPE_CHANGE_WINDOW", "5s").up();
        let quiet = "/api/v1/namespaces/kube-public/secrets";
        let began_at = revision(&api.get(quiet));
        let watch_from = |api: &Api, after: i64| {
            api.watch(quiet, &format!("resourceVersion={after}&allowWatchBookmarks=true&timeoutSeconds=1")).unwrap()
        };

        // Each round is a client's reconnection, with churn elsewhere, until the first revision is long gone.
        let mut bookmark = began_at;
        until("the log has moved past the watch's start", || {
            let watch = watch_from(&api, bookmark);
            api.post(MAPS, &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "churn-"}}));
            for (kind, object) in watch {
                assert_eq!(kind, "BOOKMARK", "{object}");
                bookmark = revision(&object);
            }
            host.sql(&format!("SELECT revision > {began_at} + 1 FROM troupe.horizon")) == "t"
        });

        host.run("kubectl create secret generic news -n kube-public");
        let (kind, object) = watch_from(&api, bookmark).next().unwrap();
        assert_eq!((kind.as_str(), name(&object)), ("ADDED", "news"));
        let (kind, status) = watch_from(&api, began_at).next().unwrap();
        assert_eq!((kind.as_str(), &status["code"], &status["reason"]), ("ERROR", &410.into(), &"Expired".into()));
    });
}

#[test]
fn a_bookmark_moves_a_watch_past_changes_that_its_selector_hides() {
    sealed(|host| {
        let mut api = host.up();
        let began_at = revision(&api.get(MAPS));
        let hidden_at = revision(&api.post(MAPS, &config_map("hidden")));
        api.get(MAPS);

        let query = format!("resourceVersion={began_at}&labelSelector=shown&allowWatchBookmarks=true&timeoutSeconds=1");
        let (kind, object) = api.watch(MAPS, &query).unwrap().next().expect("a bookmark");
        assert_eq!(kind, "BOOKMARK");
        assert!(revision(&object) >= hidden_at, "{object}");
    });
}
