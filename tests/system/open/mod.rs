//! The open cluster: SQL, the history, `troupe why`, `rewind` and `plan`, the feed, and traces. psql and the blocking `nats` crate stand for
//! other people's clients.

mod backlog;
pub mod feed;
mod history;
mod plan;
mod rewind;
mod secrets;
mod sql;
mod teams;
mod traces;
mod why;

use serde_json::{Value, json};

use crate::harness::*;

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

impl Host {
    /// The JSON that a line of shell prints.
    #[track_caller]
    fn json(&self, line: impl AsRef<str>) -> Value {
        serde_json::from_str(&self.run(line)).unwrap()
    }

    /// Runs SQL in psql with the read-only login.
    #[track_caller]
    fn read_sql(&self, statements: &str) -> String {
        self.psql(&self.run("troupe sql --url"), statements)
    }

    /// Lets `alice` do anything, so that tests can tell her changes from the administrator's.
    fn admit_alice(&self) {
        self.run("kubectl create clusterrolebinding alice --clusterrole cluster-admin --user alice");
    }
}

/// The blocks of code in one language on a page of the manual.
fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

#[test]
fn client_commands_run_a_kubeconfigs_credential_plugin() {
    sealed(|host| {
        host.up();
        host.run("kubectl create serviceaccount ci && kubectl create configmap settings");
        host.run("kubectl create rolebinding ci --clusterrole view --serviceaccount default:ci");
        let version = "client.authentication.k8s.io/v1";
        let status = json!({"token": host.run("kubectl create token ci")});
        let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": status});
        let mut config = host.json("kubectl config view --raw -o json");
        config["users"][0]["user"] = json!({"exec": {
            "apiVersion": version, "command": "echo", "args": [credential.to_string()], "interactiveMode": "Never",
        }});
        std::fs::write(scratch("plugin.json"), config.to_string()).unwrap();

        let ci = host.with("KUBECONFIG", scratch("plugin.json").display());
        assert_contains(&ci.run("troupe history configmap/settings"), "created");
        assert_contains(&ci.refused("troupe history configmap/x -n kube-system"), "system:serviceaccount:default:ci");
    });
}

#[test]
fn each_shell_gets_completions_and_each_command_examples() {
    sealed(|host| {
        let complete = "source <(troupe completions bash); COMP_WORDS=(troupe feed cr); COMP_CWORD=2";
        assert_eq!(host.run(format!("set +u; {complete}; _troupe troupe cr feed; echo $COMPREPLY")), "credentials");
        for shell in ["zsh", "fish"] {
            assert_contains(&host.run(format!("troupe completions {shell}")), "history");
        }
        for command in ["why", "history", "rewind", "forget", "plan", "sql", "feed"] {
            assert_contains(&host.run(format!("troupe {command} --help")), &format!("Examples:\n  troupe {command} "));
        }
        assert_contains(&host.refused("troupe why pod/web"), "run `troupe up`, or set KUBECONFIG");
    });
}
