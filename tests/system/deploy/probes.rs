//! The health port, which Compose and the manifests rely on.

use std::net::TcpStream;

use nix::sys::signal::Signal;

use crate::harness::*;

#[track_caller]
fn until_answered(host: &Host, path: &str, wanted: &str) {
    until(&format!("{path} says {wanted:?}"), || {
        let answer = host.attempt(format!("curl -sS --write-out '%{{http_code}}' http://127.0.0.1:8081{path}"))?;
        if answer == wanted { Ok(()) } else { Err(answer) }
    });
}

#[test]
fn a_process_is_ready_only_while_it_has_a_store_and_alive_throughout() {
    sealed(|host| {
        let host = start_outside_servers(&host);
        let probed = host.with("TROUPE_HEALTH_LISTEN", "127.0.0.1:8081");
        let mut api = probed.spawn("api", "troupe run api");
        until_answered(&host, "/readyz", "still starting\n503");
        let _silent_prober = TcpStream::connect("127.0.0.1:8081").unwrap();
        until_answered(&host, "/livez", "ok\n200");
        until_answered(&host, "/", "ask for /livez, /readyz or /metrics\n404");
        assert_contains(&probed.refused("troupe run scheduler"), "choose another with TROUPE_HEALTH_LISTEN");

        let mut store = host.run_roles("store", "store");
        until_answered(&host, "/readyz", "ok\n200");
        store.signal(Signal::SIGKILL);
        store.wait();
        until_answered(&host, "/readyz", "cannot catch up with the store\n503");
        until_answered(&host, "/livez", "ok\n200");
        host.run_roles("next-store", "store");
        until_answered(&host, "/readyz", "ok\n200");

        api.signal(Signal::SIGTERM);
        assert!(api.wait().success());
    });
}
