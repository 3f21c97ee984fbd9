//! `up`, `down`, `status` and `reset`, and the line that each prints when it cannot go on.

use std::net::TcpListener;

use nix::sys::signal::Signal;

use crate::harness::*;

const AS_NOBODY: &str = "setpriv --reuid nobody --regid nogroup --clear-groups";

#[track_caller]
fn assert_nothing_runs() {
    for binary in ["troupe", "postgres", "nats-server", "containerd"] {
        // An orphan that has ended keeps its name until it is reaped.
        until(&format!("{binary} is gone"), || processes_named(binary).is_empty());
    }
}

#[track_caller]
fn assert_only_daemons_run(host: &Host) {
    let running = || ["troupe", "postgres", "nats-server", "containerd"].map(processes_named).concat();
    until("only the daemons are left", || running() == ["dataplane", "containerd"].map(|name| host.pid(name)));
}

#[track_caller]
fn assert_one_line(errors: &str, parts: &[&str]) {
    assert!(errors.starts_with("troupe: ") && errors.lines().count() == 1, "{errors}");
    parts.iter().for_each(|part| assert_contains(errors, part));
}

#[test]
fn down_leaves_the_pods_serving_and_a_second_up_adopts_them() {
    sealed(|host| {
        host.up_with_node();
        let node = host.get("node/host");
        assert!(node["spec"]["taints"].as_array().is_none_or(Vec::is_empty), "{node}");
        let web = host.serve_web();
        let daemons = ["containerd", "dataplane"].map(|name| host.pid(name));
        host.run("troupe down");
        assert_only_daemons_run(&host);
        web.assert_serves();
        host.run("troupe up --detach");
        web.assert_undisturbed();
        assert_eq!(["containerd", "dataplane"].map(|name| host.pid(name)), daemons);
    });
}

#[test]
fn reset_leaves_the_machine_as_it_was() {
    sealed(|host| {
        let machine = || {
            host.run(
                "ip -o link | cut -d: -f2; ip route; nft list ruleset
                 cut -d' ' -f5 /proc/self/mountinfo | grep -E 'troupe|containerd|cni'
                 find /sys/fs/cgroup -type d | sort; find /run/troupe /var/lib /var/log -type f 2>/dev/null || true",
            )
        };
        let before = machine();
        host.up_with_node();
        host.serve_web();
        // The hardest case: nothing is left running that remembers the pods.
        host.kill("troupe");
        host.run("troupe reset");
        assert_nothing_runs();
        until("the containers are gone", || ["httpd", "containerd-shim"].map(processes_named).concat().is_empty());
        assert_eq!(machine(), before);
        assert!(!host.data_dir.exists());

        assert_contains(&host.run("troupe reset"), "nothing to remove");
        host.up_with_node();
        assert_eq!(names(&host.get("pods")), [""; 0]);
    });
}

#[test]
fn a_directory_that_is_not_ours_is_neither_used_nor_deleted() {
    sealed(|host| {
        host.run("mkdir -p $TROUPE_DATA_DIR/postgres && echo mine >$TROUPE_DATA_DIR/kubeconfig");
        for command in ["reset", "up --nodes 0", "down", "run scheduler"] {
            assert_one_line(&host.refused(format!("troupe {command}")), &["is not a Troupe data directory"]);
        }
        assert_eq!(host.run("cd $TROUPE_DATA_DIR && ls && cat kubeconfig"), "kubeconfig\npostgres\nmine");
    });
}

#[test]
fn reset_crosses_no_mount() {
    sealed(|host| {
        host.up();
        let inside = "\"$TROUPE_DATA_DIR/a disk\"";
        host.run(format!("mkdir disk {inside} && touch disk/precious && mount --bind disk {inside}"));
        assert_one_line(&host.refused("troupe reset"), &["a disk is a mount point", "unmount it"]);
        host.run(format!("umount {inside} && troupe reset"));
        assert!(scratch("disk/precious").exists() && !host.data_dir.exists());
    });
}

#[test]
fn status_shows_servers_actors_leases_and_lag() {
    sealed(|host| {
        assert_one_line(&host.refused("troupe status"), &["is not running", "troupe up"]);
        host.up();
        let status =
            until("all is well", || host.attempt("troupe status -v").ok().filter(|text| text.contains("\nrelay ")));
        let row = |first: &str| -> Vec<&str> {
            status.lines().find(|line| line.starts_with(first)).expect(first).split_whitespace().collect()
        };
        for binary in ["troupe", "postgres", "nats-server"] {
            assert_eq!(row(binary), [binary, &host.pid(binary).to_string()]);
        }
        let process = row("host-");
        assert!(process[1].parse::<i64>().unwrap() > 0 && process[2].parse::<u64>().is_ok(), "{status}");
        assert_eq!((row("store/commit")[1], row("store/commit")[3]), (process[0], "running"));
        assert_eq!(row("relay "), ["relay", process[0], "1"]);
        host.run("troupe down");
        assert_one_line(&host.refused("troupe status"), &["is not running"]);
    });
}

#[test]
fn status_fits_one_screen_and_names_each_trouble_with_its_cure() {
    sealed(|host| {
        host.up_with_node();
        let status = host.run("troupe status");
        assert!(status.starts_with("Troupe is well.") && status.lines().count() < 8, "{status}");
        assert_contains(&status, "1 of 1 ready: host");
        assert_eq!(
            host.run("troupe status --verbose | awk '$4 == \"running\" && $3 > 0'"),
            "",
            "an actor has restarted"
        );

        let _squatter = TcpListener::bind("0.0.0.0:80").unwrap();
        host.run("kubectl create ingress web --class troupe --rule '/*=web:80'");
        host.apply(&serde_json::json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "absent"}}));
        let status =
            until("both are noticed", || Some(host.run("! troupe status")).filter(|it| it.contains("2 troubles")));
        for part in ["1 of 2 ready", "kubectl delete node absent", "cannot listen on port 80", "ss -lntup"] {
            assert_contains(&status, part);
        }
    });
}

#[test]
fn images_are_read_from_the_input_listed_and_removed() {
    sealed(|host| {
        host.run(format!("troupe up --detach && troupe image import - <{}", image_archive().display()));
        host.serve_web();
        assert_eq!(host.run("troupe image list | cut -d ' ' -f 1"), format!("IMAGE\n{IMAGE}"));
        assert_one_line(&host.refused(format!("troupe image remove {IMAGE}")), &["default/web is running"]);
        assert_one_line(&host.refused("troupe image remove absent"), &["there is no absent"]);
        assert_one_line(&host.refused("echo noise | troupe image import -"), &["cannot import an image"]);
        host.run(format!("kubectl delete pod web && troupe down && troupe image remove {IMAGE}"));
        assert_eq!(host.run("troupe image list | wc -l"), "1");
    });
}

#[test]
fn in_the_foreground_a_signal_does_what_down_does() {
    sealed(|host| {
        for signal in [Signal::SIGINT, Signal::SIGTERM] {
            let mut troupe = host.spawn("up", "troupe up");
            troupe.wait_for(&format!("export KUBECONFIG={}/kubeconfig", host.data_dir.display()));
            assert_contains(&troupe.output(), "Postgres is running");
            troupe.signal(signal);
            assert!(troupe.wait().success());
            assert_only_daemons_run(&host);
        }
    });
}

#[test]
fn a_second_up_on_one_directory_is_refused() {
    sealed(|host| {
        let mut api = host.up();
        assert_one_line(&host.refused("troupe up --detach --nodes 0"), &["already running", "troupe down"]);
        api.get("/api/v1/namespaces/default");
    });
}

#[test]
fn down_stops_what_a_killed_troupe_left_and_nothing_else() {
    sealed(|host| {
        host.run("troupe up --detach");
        host.kill("troupe");
        // A record whose process id has since gone to someone else.
        host.spawn("bystander", "sleep 600");
        let bystander = until("it runs", || processes_named("sleep").pop());
        let began = host.read("processes/postgres").split_once(' ').unwrap().1.to_owned();
        host.run(format!("echo {bystander} {began} >$TROUPE_DATA_DIR/processes/initdb"));
        host.run("troupe down --all");
        assert_nothing_runs();
        assert_eq!(processes_named("sleep"), [bystander]);
    });
}

#[test]
fn a_crash_during_initdb_does_not_wedge_the_directory() {
    sealed(|host| {
        // An initdb that gets half way, and then hangs.
        host.run(
            "printf '#!/bin/sh\\ntouch \"${1#*=}/PG_VERSION\"; exec sleep 600\\n' >half && chmod 755 half
             for initdb in /usr/lib/postgresql/*/bin/initdb; do mount --bind half $initdb; done",
        );
        let mut troupe = host.spawn("up", "troupe up --nodes 0");
        until("initdb hangs", || {
            !processes_named("sleep").is_empty() && host.data_dir.join("processes/initdb").exists()
        });
        troupe.signal(Signal::SIGKILL);
        troupe.wait();
        host.run("umount --lazy /usr/lib/postgresql/*/bin/initdb");
        host.up().get("/api/v1/namespaces/default");
        assert_eq!(processes_named("sleep"), [0; 0]);
    });
}

#[test]
fn a_busy_port_is_named_with_the_setting_that_moves_it() {
    sealed(|host| {
        let ports = [(6443, "LISTEN"), (15432, "POSTGRES_PORT"), (14222, "NATS_PORT"), (10250, "KUBELET__PORT")];
        for (port, setting) in ports {
            let _squatter = TcpListener::bind(("0.0.0.0", port)).unwrap();
            assert_one_line(&host.refused("troupe up --detach"), &[&format!(":{port}"), &format!("TROUPE_{setting}")]);
            assert_nothing_runs();
        }
        let _squatters = ports.map(|(port, _)| TcpListener::bind(("0.0.0.0", port)).unwrap());
        host.run("printf 'listen = \"0.0.0.0:1\"\\nnats_port = 2\\n[kubelet]\\nport = 3' >/etc/troupe.toml");
        host.with("TROUPE_POSTGRES_PORT", 4444).run("troupe up --detach && kubectl get node host");
    });
}

#[test]
fn a_missing_binary_is_named_with_its_package() {
    sealed(|host| {
        let binaries = [("postgres", "postgresql"), ("nats-server", "nats-server"), ("containerd", "containerd")];
        for (binary, package) in binaries.into_iter().chain([("runc", "runc"), ("nft", "nftables")]) {
            let copies = format!("$(type -pa {binary} || true) /usr/lib/postgresql/*/bin/{binary}");
            let hide = format!("for copy in {copies}; do test ! -f $copy || mount --bind /dev/null $copy; done");
            let errors = host.refused(format!("unshare --mount bash -c '{hide}; troupe up --detach'"));
            assert_one_line(&errors, &[binary, &format!("apt-get install {package}")]);
        }
    });
}

#[test]
fn a_server_that_cannot_start_is_quoted() {
    sealed(|host| {
        host.up();
        host.run(
            "troupe down && echo 'shared_preload_libraries = absent' >>$TROUPE_DATA_DIR/postgres/data/postgresql.conf",
        );
        let errors = host.refused("troupe up --detach --nodes 0");
        assert_one_line(errors.lines().last().unwrap(), &["postgres does not start", "absent", "logs/postgres.log"]);
        assert_nothing_runs();
    });
}

#[test]
fn only_a_node_needs_root() {
    sealed(|host| {
        let troupe = format!("{AS_NOBODY} troupe");
        assert_one_line(&host.refused(format!("{troupe} up")), &["needs root", "sudo", "--nodes 0"]);
        assert_one_line(&host.refused(format!("{troupe} up --nodes 0")), &["Permission denied", "--data-dir"]);

        let host = host.with("TROUPE_DATA_DIR", "").with("KUBECONFIG", "home/.local/share/troupe/kubeconfig");
        host.run(format!("install -d -o nobody home && {troupe} up --detach --nodes 0"));
        host.run("kubectl get serviceaccount default");
        host.run(format!("{troupe} reset"));
        assert_nothing_runs();
    });
}

#[test]
fn the_data_directory_may_lie_where_postgres_cannot_go_and_have_any_name() {
    sealed(|host| {
        host.run("mkdir -m 700 private");
        let odd = Host::new("private/it's a \"directory\" $é");
        odd.up_with_node();
        odd.serve_web();
        odd.run("troupe reset");
        assert_eq!(host.run("stat -c %a private; ls private"), "700");
    });
}

#[test]
fn a_runtime_of_the_users_own_is_used_and_left_running() {
    sealed(|host| {
        // The user's runtime is made from Troupe's, because it must have a sandbox image and there is no registry.
        // It has the standard CNI plugins, which take over the bridge that Troupe's own made.
        host.up_with_node();
        host.serve_web();
        host.run(
            "kubectl delete pod,service web && troupe down && cp -a /run/troupe/*/plugins/portmap . && troupe down --all && mv $TROUPE_DATA_DIR/containerd own
             standard=$(dirname $(readlink portmap))
             sed -i \"s#/run/troupe/[^/]*/plugins#$standard#\" own/config.toml
             sed -i \"s#$TROUPE_DATA_DIR/containerd#$PWD/own#; s#/run/troupe#/run/own#\" own/config.toml",
        );
        host.spawn("own", "containerd --config own/config.toml").wait_for("successfully booted");
        host.run("troupe up --detach --cri-socket $(find /run/own -name '*.sock')");
        host.serve_web();
        let runtime = processes_named("containerd");
        assert_eq!(runtime.len(), 1);
        host.run("troupe reset");
        assert_eq!((processes_named("containerd"), processes_named("httpd")), (runtime, vec![]));
    });
}

#[test]
fn bad_settings_and_arguments_are_named() {
    sealed(|host| {
        host.run("echo 'lisen = 1' >typo.toml");
        for (line, cause) in [
            ("troupe up --config typo.toml", "typo.toml: `lisen` is not a setting"),
            ("TROUPE_CONFIG=absent.toml troupe up", "cannot read absent.toml"),
            ("TROUPE_POD_RANGE=wide troupe up", "pod_range"),
            ("troupe image import image.tar", "is not running"),
            ("troupe run scheduler", "TROUPE_NATS_URL"),
            ("TROUPE_NATS_URL=nats://me:hunter2@127.0.0.1:1 troupe run api", "NATS is unavailable"),
        ] {
            let errors = host.refused(line);
            assert_one_line(&errors, &[cause]);
            assert!(!errors.contains("hunter2"));
        }
        assert_contains(&host.refused("troupe run juggler"), "store, api, controllers, scheduler, kubelet, proxy");
    });
}
