//! Sign-in through Glewlwyd, the OpenID provider that Debian packages.

use serde_json::{Value, json};
use troupe_model::Json;

use crate::harness::*;

const ORIGIN: &str = "https://127.0.0.1:4593";
const ISSUER: &str = "https://127.0.0.1:4593/api/oidc";
const CURL: &str = "curl -fsS --cacert provider.crt";
const SELF_REVIEWS: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews";

struct Provider<'a>(&'a Host);

impl Provider<'_> {
    fn start(&self) -> Background {
        let settings = format!(
            r#"port=4593
            external_url="{ORIGIN}"
            api_prefix="api"
            log_mode="console"
            user_module_path="/usr/lib/glewlwyd/user"
            client_module_path="/usr/lib/glewlwyd/client"
            user_auth_scheme_module_path="/usr/lib/glewlwyd/scheme"
            plugin_module_path="/usr/lib/glewlwyd/plugin"
            use_secure_connection=true
            secure_connection_key_file="provider.key"
            secure_connection_pem_file="provider.crt"
            hash_algorithm="SHA512"
            database={{type="sqlite3"; path="provider.db"}}"#
        );
        std::fs::write("provider.conf", settings).unwrap();
        self.0.run("sqlite3 provider.db </usr/share/dbconfig-common/data/glewlwyd/install/sqlite3");
        let groups = r#"json_set(gumi_parameters, '$.\"data-format\".teams', json('{\"multiple\":true,\"read\":true,\"write\":true}'))"#;
        self.0.run(format!("sqlite3 provider.db \"UPDATE g_user_module_instance SET gumi_parameters = {groups}\""));
        let process = self.0.spawn("provider", "glewlwyd --config-file provider.conf");
        until("the provider serves", || self.0.attempt(format!("{CURL} {ORIGIN}/config")));

        self.call("POST", "auth", &json!({"username": "admin", "password": "password"}));
        self.call("POST", "mod/plugin", &self.plugin());
        for client in ["troupe", "other"] {
            let client = json!({
                "client_id": client, "enabled": true, "confidential": true, "password": "secret", "scope": [],
                "redirect_uri": ["https://127.0.0.1/"], "authorization_type": ["password"],
                "token_endpoint_auth_method": ["client_secret_basic"],
            });
            self.call("POST", "client", &client);
        }
        let alice = json!({
            "username": "alice", "password": "secret", "email": "alice@example.test", "enabled": true,
            "scope": ["openid"], "teams": ["shop", "system:masters"],
        });
        self.call("POST", "user", &alice);
        process
    }

    /// The OpenID plugin, with a new key.
    fn plugin(&self) -> Value {
        let key = self.0.run("openssl genrsa 2048");
        let groups = json!({"name": "groups", "user-property": "teams", "type": "string", "mandatory": true});
        json!({"module": "oidc", "name": "oidc", "display_name": "OIDC", "enabled": true, "parameters": {
            "iss": ISSUER, "jwt-type": "rsa", "jwt-key-size": "256", "key": key,
            "cert": self.0.feed("openssl rsa -pubout", &key), "jwks-show": true,
            "access-token-duration": 3600, "refresh-token-duration": 3600, "code-duration": 600,
            "refresh-token-rolling": true, "allow-non-oidc": true, "auth-type-password-enabled": true,
            "auth-type-code-enabled": true, "auth-type-token-enabled": false, "auth-type-id-token-enabled": true,
            "auth-type-none-enabled": false, "auth-type-client-enabled": false, "auth-type-refresh-enabled": true,
            "subject-type": "public", "email-claim": "mandatory", "claims": [groups], "allowed-scope": ["openid"],
        }})
    }

    fn call(&self, method: &str, path: &str, body: &Value) {
        let options = format!("-b cookies -c cookies -X {method} -H content-type:application/json -d @-");
        self.0.feed(format!("{CURL} {options} {ORIGIN}/api/{path}"), &body.to_string());
    }

    fn sign_in(&self, client: &str) -> String {
        let form = "grant_type=password&username=alice&password=secret&scope=openid";
        let answer: Value =
            serde_json::from_str(&self.0.run(format!("{CURL} -u {client}:secret -d '{form}' {ISSUER}/token"))).unwrap();
        answer["id_token"].as_str().unwrap_or_else(|| panic!("{answer}")).into()
    }
}

#[test]
fn a_providers_user_signs_in_with_their_groups() {
    sealed(|host| {
        host.run(
            "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=provider -addext subjectAltName=IP:127.0.0.1 \
             -keyout provider.key -out provider.crt",
        );
        let host = (host.with("TROUPE_OIDC__ISSUER_URL", ISSUER).with("TROUPE_OIDC__CLIENT_ID", "troupe"))
            .with("TROUPE_OIDC__CA_FILE", "provider.crt")
            .with("TROUPE_OIDC__USERNAME_CLAIM", "email");
        let plain = host.with("TROUPE_OIDC__ISSUER_URL", "http://127.0.0.1");
        assert_contains(&plain.refused("troupe up --detach --nodes 0"), "issuer_url must be an https URL");
        let mut admin = host.up();
        let provider = Provider(&host);
        let mut process = provider.start();
        let review = |token: &str| host.api_for_token(token).call("POST", SELF_REVIEWS, &json!({})).unwrap();

        let token = provider.sign_in("troupe");
        let alice = json!({"username": "alice@example.test", "groups": ["shop", "system:authenticated"]});
        assert_eq!(review(&token).body["status"]["userInfo"], alice);
        let mut reviewed = |audiences: &[&str]| {
            let spec = json!({"spec": {"token": token, "audiences": audiences}});
            admin.post("/apis/authentication.k8s.io/v1/tokenreviews", &spec)["status"].take()
        };
        assert_eq!(reviewed(&[])["user"], alice);
        assert!(!reviewed(&["vault"])["authenticated"].flag());
        host.run("kubectl create rolebinding shop --clusterrole edit --group shop");
        host.api_for_token(&token).post("/api/v1/namespaces/default/configmaps", &config_map("hers"));
        assert_contains(&host.run("troupe history configmap/hers"), "created by alice@example.test");

        let for_another = provider.sign_in("other");
        let forged = format!("{}.{}", token.rsplit_once('.').unwrap().0, for_another.rsplit_once('.').unwrap().1);
        assert_eq!([review(&for_another).code, review(&forged).code], [401, 401]);

        provider.call("PUT", "mod/plugin/oidc", &provider.plugin());
        provider.call("PUT", "mod/plugin/oidc/reset", &Value::Null);
        let under_new_key = provider.sign_in("troupe");
        until("the new key is known", || review(&under_new_key).code == 201);
        assert_eq!(review(&token).code, 401);
        process.signal(nix::sys::signal::Signal::SIGKILL);
        process.wait();
        assert_eq!(review(&under_new_key).code, 201);
    });
}

#[test]
fn tokens_name_the_issuer_that_is_set_and_earlier_ones_stay_good() {
    sealed(|host| {
        host.up();
        let earlier = host.run("kubectl create token default");
        host.run("troupe down");
        let host = host.with("TROUPE_SERVICE_ACCOUNT_ISSUER", "https://id.example.test/cluster");
        let discovered = host.up().get("/.well-known/openid-configuration");
        assert_eq!(discovered["issuer"], "https://id.example.test/cluster");
        assert_eq!(discovered["jwks_uri"], "https://id.example.test/cluster/openid/v1/jwks");
        let later = host.run("kubectl create token default");
        let claims = host.feed("cut -d. -f2 | basenc -d --base64url 2>/dev/null || true", &later);
        assert_contains(&claims, r#""iss":"https://id.example.test/cluster""#);
        for token in [earlier, later] {
            host.api_for_token(&token).post(SELF_REVIEWS, &json!({}));
        }
    });
}
