//! A Secret's value is nowhere that the open cluster shows, or keeps.

use base64::prelude::*;
use serde_json::json;

use super::{MAPS, feed};
use crate::harness::*;

/// `text`, and its base64 as it appears at each of the three offsets within longer text.
fn disguises(text: &str) -> Vec<String> {
    let encoded = (0..3).map(|offset| BASE64_STANDARD.encode(&text[offset..][..24]));
    encoded.chain([text.into()]).collect()
}

#[test]
fn a_planted_value_is_nowhere() {
    sealed(|host| {
        let secret = "Zq7-correct-horse-battery-staple";
        let decoy = "Xk4-nothing-to-hide-in-this-one";
        let host = host.with("TROUPE_LOG", "debug").with("TROUPE_LOG_FORMAT", "json");
        let mut api = host.up();
        host.run("troupe feed credentials reader >url");
        // `apply` copies the whole object into an annotation. The same steps on a ConfigMap show that the search works.
        for (kind, field, value) in [("Secret", "stringData", secret), ("ConfigMap", "data", decoy)] {
            for (name, key) in [("kept", "a"), ("kept", "b"), ("gone", "a")] {
                host.apply(&json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, field: {key: value}}));
            }
            host.run(format!("kubectl delete {kind} gone"));
        }
        assert_eq!(host.get("secret/kept")["data"]["b"], BASE64_STANDARD.encode(secret));

        let nats = feed::connect("reader").unwrap();
        let list = |after: &str| {
            let request =
                json!({"continue": {"resource": {"group": "", "plural": after}, "namespace": "", "name": ""}});
            String::from_utf8(nats.request_timeout("k8s.list.v1", request.to_string(), TIMEOUT).unwrap().data).unwrap()
        };
        let views = || host.read_sql("SELECT * FROM objects; SELECT * FROM history; SELECT * FROM objects_at(now())");
        let commands = "for it in {secret,cm}/{kept,gone}; do troupe history $it; troupe why $it -o json; \
                        troupe rewind $it --dry-run; troupe rewind $it --dry-run -o json; done; troupe history";
        // The views are read before and after the changes are copied to the history, which the commands bring about.
        let shown = [
            ("the feed", format!("{:?}", feed::read_stream(&nats, revision(&api.get(MAPS))))),
            ("the list", list("configmaps") + &list("secrets")),
            ("the views of the log", views()),
            ("the history", host.run(commands)),
            ("the views of the history", views()),
        ];
        for (place, text) in &shown {
            assert!(text.contains(decoy) && text.contains("Secret"), "{place} shows nothing");
            for disguise in disguises(secret).iter().map(String::as_str).chain(["\"sealed\""]) {
                assert!(!text.contains(disguise), "{place} shows {disguise}");
            }
        }
        assert_contains(&host.refused("troupe history secret/kept --at 0s"), "no Secret's values");

        host.run("troupe down");
        let holders = |text: &str| {
            host.run(format!("cd $TROUPE_DATA_DIR && {{ grep -rlaF -- '{text}' * || true; }} | cut -d/ -f1 | sort -u"))
        };
        assert_eq!(holders(decoy), "nats\npostgres");
        assert_eq!(holders("/namespaces/default/secrets"), "logs");
        for disguise in disguises(secret) {
            assert_eq!(holders(&disguise), "", "{disguise}");
        }
    });
}
