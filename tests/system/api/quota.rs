//! A quota holds exactly, however many clients race for it.

use std::thread;

use serde_json::json;

use super::refusal;
use crate::harness::*;

const PODS: &str = "/api/v1/namespaces/default/pods";

#[test]
fn concurrent_creates_get_exactly_the_quota() {
    sealed(|host| {
        let mut api = host.up();
        host.run("kubectl create quota few --hard pods=25");
        let used = || host.get("quota/few")["status"]["used"]["pods"].clone();
        until("the quota is counted", || used() == "0");

        let pod = json!({"metadata": {"generateName": "a-"}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
        let racer = |_| {
            let mut api = api.another();
            let pod = pod.clone();
            thread::spawn(move || [(); 4].map(|()| api.call("POST", PODS, &pod).unwrap().code))
        };
        let racers: Vec<_> = (0..16).map(racer).collect();
        let mut codes: Vec<u16> = racers.into_iter().flat_map(|racer| racer.join().unwrap()).collect();
        codes.sort_unstable();
        assert_eq!(codes, [vec![201; 25], vec![403; 39]].concat());
        let made = api.get(PODS);
        assert_eq!((names(&made).len(), used()), (25, "25".into()));

        api.delete(&format!("{PODS}/{}", names(&made)[0]));
        until("the quota is freed", || used() == "24");
        api.post(PODS, &pod);
        assert_contains(&refusal(&mut api, "POST", PODS, &pod).1, "exceeded quota: few");
    });
}
