//! The private containerd as hosts really have it: with drop-ins, other runtimes, and what a power cut left behind.

use std::fs;

use super::*;

const DROP_INS: &str = "/etc/troupe/containerd.d";

#[test]
fn drop_ins_and_installed_runtimes_are_used_and_pods_get_what_they_need() {
    sealed(|host| {
        host.run(format!("mkdir -p {DROP_INS} && echo 'plugins = [' >{DROP_INS}/10-mine.toml"));
        assert_contains(&host.refused("troupe up --detach"), "10-mine.toml, line ");
        host.run(format!("printf '[plugins.\"io.containerd.grpc.v1.cri\"]\\nenable_cdi = 7\\n[debug]\\nlevel = 7' >{DROP_INS}/10-mine.toml"));
        assert_contains(&host.refused("troupe up --detach"), "containerd does not start");

        // Without its event service it is like any other CRI runtime: exits are found by the relist alone.
        let drop_in = "disabled_plugins = ['io.containerd.grpc.v1.events', 'io.containerd.internal.v1.opt']";
        fs::write(format!("{DROP_INS}/10-mine.toml"), drop_in).unwrap();
        host.run(
            "printf '#!/bin/sh\\ntouch /run/crun-ran; exec runc \"$@\"\\n' >/run/bin/crun && chmod 755 /run/bin/crun",
        );
        host.run("ulimit -Sn 1024 && troupe up --detach");
        host.import_image();
        assert_contains(&host.refused("ctr -a /run/troupe/*/containerd.sock events"), "unknown service");
        host.apply(&json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "crun"}, "handler": "crun"}));
        let script = "sleep 1; ulimit -n; cat /sys/class/net/eth0/mtu";
        let said = output_of(
            &host,
            &pod("other", script, json!({}), json!({"restartPolicy": "Never", "runtimeClassName": "crun"})),
        );
        let files = host.run(format!("prlimit --noheadings -o SOFT --nofile -p {}", host.pid("troupe")));
        assert!(files.parse::<u32>().unwrap() > 1024 && fs::exists("/run/crun-ran").unwrap());
        assert_eq!(said, format!("{files}\n1450"));
    });
}

#[test]
fn what_a_power_cut_left_empty_is_thrown_away() {
    sealed(|host| {
        host.up_with_node();
        start(&host, &pod("wedged", IDLE, json!({}), json!({})));
        host.run(format!("troupe image import {}", binary_image("troupe.test/torn:1", "sleep").display()));
        let notes = host.data_dir.join("containerd/unflushed");
        // An import that waits for its archive shows the note that a power cut would leave.
        let mut import = host.spawn("import", "bash -c 'mkfifo slow; exec 3<>slow; troupe image import slow'");
        until("the import has made its note", || notes.join("import").exists());
        let mut note: Value = serde_json::from_slice(&fs::read(notes.join("import")).unwrap()).unwrap();
        host.run(format!("cat {} >slow", binary_image("troupe.test/imported:1", "tty").display()));
        assert!(import.wait().success());
        assert_eq!(fs::read_dir(&notes).unwrap().count(), 0);

        host.run("troupe down && for file in /var/lib/cni/results/*; do : >$file; touch -d -1min $file; done");
        note["boot"] = "an earlier one".into();
        fs::write(notes.join("import"), note.to_string()).unwrap();
        let note = json!({"image": "troupe.test/torn:1", "sound": [], "boot": "an earlier one"});
        fs::write(notes.join("pull"), note.to_string()).unwrap();
        host.run("troupe up --detach");
        delete(&host, "wedged");
        assert_eq!(host.run("troupe image list | cut -d ' ' -f 1"), format!("IMAGE\n{IMAGE}"));
    });
}

#[test]
fn what_the_runtime_has_lost_track_of_is_ended() {
    sealed(|host| {
        host.with("TROUPE_KUBELET__HOUSEKEEPING_SECONDS", 1).up_with_node();
        let uid = start(&host, &pod("kept", IDLE, json!({}), json!({})))["metadata"]["uid"].text().to_owned();
        let shims = processes_named("containerd-shim");
        // As containerd does it, but it never hears of this one.
        host.run(
            "mkdir bundle && cd bundle && echo '{}' >config.json && mkfifo log && socket=$(ls /run/troupe/*/containerd.sock)
             containerd-shim-runc-v2 -namespace k8s.io -id stray -address $socket start </dev/null 3<>log",
        );
        assert_eq!(processes_named("containerd-shim").len(), 2);
        until("the stray shim is ended", || processes_named("containerd-shim") == shims);

        let join = format!(
            "for group in $(find /sys/fs/cgroup -name pod{uid} ! -path */cpuset/*); do mkdir -p $group/lost; echo $$ >$group/lost/cgroup.procs; done"
        );
        let mut lost = host.spawn("lost", format!("bash -c '{join}; echo joined; exec sleep 3600'"));
        lost.wait_for("joined");
        delete(&host, "kept");
        assert!(!lost.wait().success());
    });
}
