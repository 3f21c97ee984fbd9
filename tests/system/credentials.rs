//! Nobody gets in without credentials, and nothing secret lies where others can read it.

use base64::Engine;
use serde_json::{Value, json};
use troupe_bus::accounts::{Account, Accounts, Permit};
use troupe_bus::{Bus, Login};

use crate::harness::*;

#[test]
fn no_server_admits_a_stranger() {
    sealed(|host| {
        host.up();
        let listeners = host.run("ss -Hltn | awk '{print $4}' | sort");
        assert_eq!(listeners.lines().collect::<Vec<_>>(), ["*:14222", "0.0.0.0:6443", "127.0.0.1:15432"]);
        assert_eq!(host.run("ss -Hlx"), "");

        for (user, cause) in [("troupe", "no password supplied"), ("troupe:guess", "password authentication failed")] {
            assert_contains(&host.refused(format!("psql -w postgres://{user}@127.0.0.1:15432/postgres -c ''")), cause);
        }
        assert_eq!(host.sql("SELECT DISTINCT auth_method FROM pg_hba_file_rules"), "scram-sha-256");
        let own = host.accounts().login(Account::Control, &Permit::default()).unwrap();
        let another_cluster = Accounts::new(|| Ok([0; 32]), own.url.clone(), own.url.clone());
        let foreign = another_cluster.login(Account::Control, &Permit::default()).unwrap();
        let strangers = [Login { jwt: String::new(), ..own.clone() }, Login { ca: own.ca, ..foreign }];
        for stranger in strangers {
            assert_contains(&block_on(Bus::connect_as(stranger)).err().unwrap().to_string(), "authorization violation");
        }
        let code = |token: &str| host.api_for_token(token).call("GET", "/api/v1/secrets", &Value::Null).unwrap().code;
        assert_eq!(code("guess"), 401);
        assert_eq!(host.run("curl -sk -o /dev/null -w '%{http_code}' https://127.0.0.1:6443/api/v1/secrets"), "403");
    });
}

#[test]
fn keys_and_passwords_are_private_even_in_a_directory_that_is_not() {
    sealed(|host| {
        host.run("mkdir -m 755 $TROUPE_DATA_DIR && umask 0 && troupe up --detach --nodes 0");
        let as_nobody = "setpriv --reuid nobody --regid nogroup --clear-groups";
        let readable = format!(
            "find $TROUPE_DATA_DIR -type f -print0 | {as_nobody} xargs -0 sh -c 'for f; do test ! -r \"$f\" || echo $f; done' -"
        );
        assert_eq!(host.run(readable), "");
        let modes = host
            .run("cd $TROUPE_DATA_DIR && stat -c %a kubeconfig *-url $(find secrets -maxdepth 1 -type f) | sort -u");
        assert_eq!(modes, "600");

        let in_the_open = host.run("cat /proc/[0-9]*/cmdline $TROUPE_DATA_DIR/logs/* || true; troupe status --verbose");
        for secret in ["postgres-password", "bus-key", "root-key"] {
            assert!(!in_the_open.contains(&host.read(&format!("secrets/{secret}"))), "{secret} shows");
        }
    });
}

#[test]
fn a_secret_reaches_the_files_of_postgres_and_nats_only_sealed() {
    sealed(|host| {
        host.up_with_stream_in_files();
        let secret = "correct-horse-battery-staple";
        let plain = "nothing-to-hide-in-here";
        // `apply` copies the whole object into an annotation, which must be sealed too.
        host.apply(
            &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"k": secret}}),
        );
        host.run(format!("kubectl create configmap c --from-literal k={plain}"));
        let encoded = base64::engine::general_purpose::STANDARD.encode(secret);
        let holders = |text: &str| {
            host.run(format!("cd $TROUPE_DATA_DIR && {{ grep -rlaF -- '{text}' * || true; }} | cut -d/ -f1 | sort -u"))
        };
        until("the later ConfigMap has reached both", || holders(plain) == "nats\npostgres");
        assert!(!host.sql("SELECT body FROM k8s.objects WHERE resource = 'secrets'").contains(&encoded));

        host.run("troupe down");
        for text in [secret, &encoded] {
            assert_eq!(holders(text), "", "{text}");
        }
        assert_eq!(holders("PRIVATE KEY"), "secrets");
        host.up();
        assert_eq!(host.get("secret/s")["data"]["k"], encoded);
    });
}

#[test]
fn another_root_key_opens_nothing() {
    sealed(|host| {
        host.up();
        host.run("troupe down; head -c 32 /dev/urandom | base64 >other-key; echo short >bad-key");
        let up_with = |key: &str| host.with("TROUPE_ROOT_KEY_FILE", key).refused("troupe up --detach --nodes 0");
        assert_contains(&up_with("other-key"), "root key");
        assert_contains(&up_with("bad-key"), "bad-key is not a key");
        host.up();
    });
}
