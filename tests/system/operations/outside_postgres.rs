//! What a Postgres of the user's own must be, and what Troupe says when it is not.

use crate::harness::*;

const ADMINISTRATOR: &str = "postgres://postgres@127.0.0.1/postgres";

#[test]
fn a_database_that_is_not_the_roles_own_or_is_behind_a_pooler_is_named() {
    sealed(|host| {
        let host = start_outside_servers(&host);
        let at = |address: &str| host.with("TROUPE_DATABASE_URL", format!("postgres://{address}"));
        let refusal = |address: &str| at(address).refused("troupe up --detach --nodes 0");
        host.psql(ADMINISTRATOR, "CREATE ROLE app LOGIN; CREATE ROLE other LOGIN; CREATE DATABASE shop;");
        assert_contains(&refusal("app@127.0.0.1/shop"), "ALTER DATABASE shop OWNER TO app");
        host.psql(ADMINISTRATOR, "ALTER DATABASE shop OWNER TO app");

        let settings = "[databases]
by_transaction = host=127.0.0.1 dbname=shop user=app pool_mode=transaction
by_session = host=127.0.0.1 dbname=shop user=app pool_mode=session
[pgbouncer]
listen_addr = 127.0.0.1
auth_type = any
unix_socket_dir =
";
        host.feed("cat >pooler.ini", settings);
        let mut pooler = host.spawn("pooler", "pgbouncer --user postgres pooler.ini");
        pooler.wait_for("process up");
        assert_contains(&refusal("app@127.0.0.1:6432/by_session"), "ignore_startup_parameters = options");
        host.run("echo 'ignore_startup_parameters = options,extra_float_digits' >>pooler.ini");
        pooler.signal(nix::sys::signal::Signal::SIGHUP);
        pooler.wait_for("re-reading config");
        for _ in 0..2 {
            assert_contains(&refusal("app@127.0.0.1:6432/by_transaction"), "shares sessions");
        }
        at("app@127.0.0.1:6432/by_session").up().get("/api/v1/namespaces/default");
        assert_contains(&host.run("troupe down && ! troupe reset"), "the outside database cannot be opened");
        assert_contains(&refusal("other@127.0.0.1/shop"), "the schema troupe belongs to app");
    });
}
