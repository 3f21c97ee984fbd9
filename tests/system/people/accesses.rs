//! The records of what people have read, and where they have gone in.

use crate::harness::*;

#[test]
fn ways_into_a_pod_and_reads_of_secrets_are_on_record() {
    sealed(|host| {
        host.up_with_node();
        let alice = host.add_user("alice --role edit");
        let viewer = host.add_user("viewer");
        host.run("kubectl create secret generic db --from-literal password=hunter2");
        let uses_it = r#"{"spec": {"imagePullSecrets": [{"name": "db"}]}}"#;
        host.run(format!("kubectl run web --image {IMAGE} --overrides '{uses_it}'"));
        host.run("kubectl wait --for condition=Ready pod/web --timeout 2m");

        alice.run("kubectl exec web -- echo 'a b'; kubectl get secret db; kubectl get secrets -l app!=x");
        alice.run("kubectl patch secret db --dry-run=server -p '{\"data\": {}}' && kubectl get --raw /api/v1/namespaces/default/pods/web");
        alice.refused("kubectl get secret missing");
        viewer.refused("kubectl get secret db");
        alice.spawn("forward", "kubectl port-forward pod/web :80").wait_for("Forwarding from");
        let _attached = alice.spawn("attach", "kubectl attach web");
        until("the attach is recorded", || host.run("troupe history pod/web").contains("attach by alice  (web)"));
        host.run("kubectl --as alice get secret db");
        let in_pod = host.run("kubectl exec web -- cat /var/run/secrets/kubernetes.io/serviceaccount/token");
        host.run("kubectl create rolebinding pod --clusterrole edit --serviceaccount default:default");
        host.api_for_token(&in_pod).get("/api/v1/namespaces/default/secrets/db");
        host.api_for_token(&host.run("kubectl create token default")).get("/api/v1/namespaces/default/secrets");

        let query = "SELECT DISTINCT concat_ws(' ', author, impersonator, verb, resource, name, nullif(detail, '')) FROM accesses
                     WHERE author <> 'troupe-admin' ORDER BY 1";
        let expected = [
            "alice attach pods web web",
            r#"alice exec pods web web: ["echo","a b"]"#,
            "alice get secrets db",
            "alice list secrets app!=x",
            "alice patch secrets db",
            "alice portforward pods web",
            "alice troupe-admin get secrets db",
            "system:serviceaccount:default:default list secrets",
        ];
        assert_eq!(Vec::from_iter(host.psql(&host.run("troupe sql --url"), query).lines()), expected);

        let of_secret = alice.run("troupe history secret/db");
        assert_contains(&of_secret, "read (list) by alice  (app!=x)");
        assert_contains(&of_secret, "read (get) by alice  (impersonated by troupe-admin)");
        assert_contains(&alice.run("troupe history pod/web"), r#"exec by alice  (web: ["echo","a b"])"#);
        assert_contains(&viewer.run("troupe history pod/web"), "exec by alice  ((hidden))");

        host.sql("ALTER TABLE troupe.accesses ADD CHECK (verb <> 'get') NOT VALID");
        alice.refused("kubectl get secret db");
    });
}

#[test]
fn nobody_pushes_out_the_records_of_another() {
    sealed(|host| {
        host.up();
        let insert = |author, count, age| {
            format!(
                "INSERT INTO troupe.accesses SELECT now() - interval '{age}', 1, '{author}', NULL, 'get', '', 'secrets', 'a', 'b', ''
                 FROM generate_series(1, {count});"
            )
        };
        host.sql(&[insert("old", 5, "8 days"), insert("quiet", 10, "1 day"), insert("busy", 1000, "1 hour")].concat());
        host.sql("DO $$ BEGIN WHILE troupe.prune_accesses('7 days', 100, 64) > 0 LOOP END LOOP; END $$");
        assert_eq!(host.sql("SELECT author, count(*) FROM troupe.accesses GROUP BY 1 ORDER BY 1"), "busy|90\nquiet|10");
    });
}
