//! What a crate must not know.

use std::collections::BTreeSet;
use std::process::Command;

use crate::source::repository;

const ACTORS: [&str; 6] =
    ["troupe-api", "troupe-controllers", "troupe-kubelet", "troupe-proxy", "troupe-scheduler", "troupe-store"];

/// Every crate that goes into `package`, directly or not.
fn dependencies(package: &str) -> BTreeSet<String> {
    let arguments = ["tree", "--frozen", "--edges", "normal", "--prefix", "none", "--package", package];
    let output = Command::new(env!("CARGO")).args(arguments).current_dir(repository()).output().expect("cargo runs");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let tree = String::from_utf8_lossy(&output.stdout);
    tree.lines().skip(1).filter_map(|line| line.split(' ').next()).map(str::to_owned).collect()
}

#[test]
fn the_pipeline_and_all_below_it_can_do_no_io() {
    let found = dependencies("troupe-pipeline");
    assert!(found.contains("troupe-kinds") && found.contains("serde_json"));
    for banned in ["tokio", "hyper", "async-nats", "sqlx", "actix", "troupe-bus"] {
        assert!(!found.contains(banned), "the pipeline depends on {banned}");
    }
}

#[test]
fn no_actor_imports_another_and_only_the_store_speaks_sql() {
    for actor in ACTORS {
        let found = dependencies(actor);
        assert_eq!(ACTORS.iter().find(|other| found.contains(**other)), None, "{actor} imports another actor");
        assert_eq!(found.contains("sqlx"), actor == "troupe-store", "{actor} and sqlx");
    }
}
