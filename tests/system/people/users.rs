//! `troupe user`.

use crate::harness::*;

const WHO: &str = "kubectl auth whoami -o jsonpath={.status.userInfo.username}";

#[test]
fn a_user_has_their_role_until_they_are_removed_and_then_nothing_stays_open() {
    sealed(|host| {
        host.up_with_node();
        host.run("kubectl create namespace shop");
        let privileged = format!("kubectl run root --image {IMAGE} --privileged");
        host.run(&privileged);
        for (arguments, cause) in [
            ("../alice", "letters, digits"),
            ("system:admin", "letters, digits"),
            ("alice --role editor", "\"editor\" not found"),
            ("alice -n shop,nowhere", "\"nowhere\" not found"),
            ("alice --role edit", "root: privileged: use --pod-security privileged"),
            ("alice --lifetime 1m", "from 10m up to 365d"),
        ] {
            assert_contains(&host.refused(format!("troupe user add {arguments}")), cause);
        }
        assert_eq!(host.run("troupe user list | wc -l"), "1");

        let alice = host.add_user("alice --role edit -n shop");
        assert_eq!(alice.run(WHO), "alice");
        assert_eq!(alice.run("stat -c %a $KUBECONFIG"), "600");
        assert_contains(&alice.run("kubectl config view"), "server: https://192.168.77.1:6443");
        let key = "kubectl config view --raw -o jsonpath={..client-key-data} | base64 -d";
        assert_contains(&alice.run(key), "BEGIN EC PRIVATE KEY");
        alice.run(format!("{key} | openssl ec -check -noout"));
        assert_contains(&alice.refused("kubectl get pods -n default"), "Forbidden");
        assert_contains(&alice.refused(&privileged), "violates PodSecurity");
        assert_contains(&alice.refused("troupe user add mallory -n shop"), "forbidden");
        host.run("troupe user add alice -n default --into second; troupe user add bob -A");
        alice.run("kubectl get pods -n default");
        let listed = host.run("troupe user list | tr -s ' ' | cut -d' ' -f1,3-");
        assert_eq!(listed, "NAME ROLES\nalice view in default, edit in shop\nbob view in every namespace");

        alice
            .run(format!("kubectl run web --image {IMAGE} && kubectl wait --for condition=Ready pod/web --timeout 2m"));
        let mut shell = alice.spawn("exec", "kubectl exec web -- sh -c 'echo inside; sleep 1000'");
        let mut watch = alice.api().watch("/api/v1/namespaces/shop/serviceaccounts", "").unwrap();
        watch.next().unwrap();
        shell.wait_for("inside");
        host.run("troupe user remove alice");
        assert_contains(&alice.refused(WHO), "Unauthorized");
        assert_eq!(watch.next(), None);
        shell.wait();
        until("her roles are gone", || names(&host.get("rolebindings -n shop")).is_empty());

        host.run("troupe user add alice --into third");
        assert_contains(&alice.refused(WHO), "Unauthorized");
        assert_contains(&host.refused("troupe user remove carol"), "no user is named carol");
    });
}

#[test]
fn a_restore_brings_back_no_user_and_loses_none() {
    sealed(|host| {
        host.up();
        let [kept, removed] = ["kept", "removed"].map(|name| host.add_user(name));
        host.run("troupe backup saved.sql && troupe user remove removed");
        let later = host.add_user("later");
        host.run("troupe down && troupe restore saved.sql");
        host.up();
        assert_eq!([kept.run(WHO), later.run(WHO)], ["kept", "later"]);
        assert_contains(&removed.refused(WHO), "Unauthorized");
        assert_contains(&host.run("troupe history clusterrolebinding/troupe:user:removed"), "deleted by restore");
    });
}
