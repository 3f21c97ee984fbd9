//! Several api actors are one API.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::*;

const MAPS: &str = "/api/v1/namespaces/default/configmaps";
const SLICE: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";

#[test]
fn each_api_actor_sees_the_others_writes_and_is_listed_while_it_lives() {
    sealed(|host| {
        let host = start_outside_servers(&host);
        host.run("ip address add 192.168.77.2/32 dev lo");
        let first = host.with("TROUPE_LISTEN", "192.168.77.1:6443");
        let _first = first.run_roles("first", "api store");
        let root_key = host.data_dir.join("secrets/root-key");
        let second = (host.with("TROUPE_LISTEN", "192.168.77.2:6443").with("TROUPE_ROOT_KEY_FILE", root_key.display()))
            .with("TROUPE_DATA_DIR", scratch("second").display())
            .with("KUBECONFIG", scratch("second/kubeconfig").display());
        let process = second.run_roles("second", "api");

        let mut apis = [first.api(), second.api()];
        for round in 0..50 {
            let made = apis[round % 2].post(MAPS, &config_map(&format!("map-{round}")));
            assert_eq!(apis[1 - round % 2].get(&format!("{MAPS}/map-{round}")), made);
        }

        let mut until_listed = |wanted: Value| {
            until(&format!("the kubernetes Service leads to {wanted}"), || {
                let slice = apis[0].call("GET", SLICE, &Value::Null).unwrap().body;
                let endpoints = slice["endpoints"].as_array().into_iter().flatten();
                endpoints.map(|endpoint| endpoint["addresses"][0].clone()).collect::<Value>() == wanted
            });
        };
        until_listed(json!(["192.168.77.1", "192.168.77.2"]));
        process.signal(Signal::SIGKILL);
        until_listed(json!(["192.168.77.1"]));
        first.run("kubectl delete endpointslice kubernetes");
        until_listed(json!(["192.168.77.1"]));
    });
}

#[test]
fn an_api_server_with_no_controllers_serves_custom_resources() {
    sealed(|host| {
        let host = start_outside_servers(&host);
        host.run_roles("api", "store api");
        let schema = json!({"openAPIV3Schema": {"type": "object"}});
        super::define_geese(
            &host,
            json!({"versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]}),
        );
        let managers = "{.metadata.managedFields[?(@.subresource==\"status\")].manager}";
        assert_eq!(host.run(format!("kubectl get crd geese.farm.test -o 'jsonpath={managers}'")), "kube-apiserver");
    });
}
