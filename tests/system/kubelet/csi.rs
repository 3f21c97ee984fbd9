//! A small CSI driver, whose volumes are directories that it binds. The test plays the part of its attacher.

use std::fs;
use std::sync::{Arc, Mutex};

use nix::mount::{MsFlags, mount, umount};

use super::grpc::{self, Answer, Message, Server, one};
use super::*;

const DRIVER: &str = "folders.troupe.test";
const SOCKET: &str = "/var/lib/kubelet/plugins_registry/folders.sock";
const ATTACHMENTS: &str = "/apis/storage.k8s.io/v1/volumeattachments";
const CSI_NODE: &str = "/apis/storage.k8s.io/v1/csinodes/host";

/// The calls that changed something, in a few words each.
type Calls = Arc<Mutex<Vec<String>>>;

fn driver(calls: &Calls) -> Server {
    let calls = calls.clone();
    grpc::serve(SOCKET, move |method, request| answer(method, &request, &mut calls.lock().unwrap()))
}

fn is_mounted(path: &str) -> bool {
    fs::read_to_string("/proc/self/mountinfo").unwrap().contains(&format!(" {path} "))
}

/// False if it was bound already.
fn bind(source: &str, target: &str) -> bool {
    fs::create_dir_all(target).unwrap();
    !is_mounted(target) && mount(Some(source), target, None::<&str>, MsFlags::MS_BIND, None::<&str>).is_ok()
}

fn answer(method: &str, request: &Message, calls: &mut Vec<String>) -> Answer {
    let new = Message::default;
    let handle = request.text(1);
    let directory = scratch(&format!("disks/{handle}")).display().to_string();
    match method {
        "/pluginregistration.Registration/GetInfo" => {
            return one(new().with(1, "CSIPlugin").with(2, DRIVER).with(4, "1.0.0"));
        }
        "/pluginregistration.Registration/NotifyRegistrationStatus" => assert_eq!(handle, "1", "{}", request.text(2)),
        "/csi.v1.Node/NodeGetInfo" => {
            return one(new().with(1, "machine-7").number(2, 9).with(3, new().entry(1, "troupe.test/rack", "r1")));
        }
        "/csi.v1.Node/NodeGetCapabilities" => return one(new().with(1, new().with(1, new().number(1, 1)))),
        "/csi.v1.Node/NodeStageVolume" if request.lookup(5, "password") != "sesame" => {
            return Err("wrong password".into());
        }
        "/csi.v1.Node/NodeStageVolume" => {
            fs::create_dir_all(&directory).unwrap();
            let device = request.lookup(2, "device");
            let file_system = request.part(4).part(2).text(1);
            calls.extend(bind(&directory, &request.text(3)).then(|| format!("stage {handle} {device} {file_system}")));
        }
        "/csi.v1.Node/NodePublishVolume" => {
            let about = |name: &str| request.lookup(8, &format!("csi.storage.k8s.io/{name}"));
            let source = if about("ephemeral") == "true" { directory } else { request.text(3) };
            if about("ephemeral") == "true" {
                fs::create_dir_all(&source).unwrap();
                fs::write(format!("{source}/greeting"), request.lookup(8, "greeting")).unwrap();
                fs::write(format!("{source}/tokens.new"), about("serviceAccount.tokens")).unwrap();
                fs::rename(format!("{source}/tokens.new"), format!("{source}/tokens")).unwrap();
            }
            calls.extend(bind(&source, &request.text(4)).then(|| format!("publish for {}", about("pod.name"))));
        }
        "/csi.v1.Node/NodeUnpublishVolume" => calls.extend(umount(&*request.text(2)).map(|()| "unpublish".to_owned())),
        "/csi.v1.Node/NodeUnstageVolume" => {
            calls.extend(umount(&*request.text(2)).map(|()| format!("unstage {handle}")))
        }
        other => return Err(format!("{other} is not served")),
    }
    one(new())
}

const OBJECTS: &str = "
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: folders.troupe.test}
spec: {podInfoOnMount: true, volumeLifecycleModes: [Persistent, Ephemeral]}
---
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {password: wrong}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  csi:
    driver: folders.troupe.test
    volumeHandle: disk-1
    fsType: ext4
    nodeStageSecretRef: {namespace: default, name: login}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {storageClassName: '', accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
";

#[test]
fn a_drivers_volumes_are_attached_staged_published_and_given_back() {
    sealed(|host| {
        let mut api = host.up_with_node();
        let calls = Calls::default();
        let server = driver(&calls);
        let taken = || std::mem::take(&mut *calls.lock().unwrap());
        let entry = json!({"name": DRIVER, "nodeID": "machine-7", "topologyKeys": ["troupe.test/rack"], "allocatable": {"count": 9}});
        wait_at(&host, CSI_NODE, |node| node["spec"]["drivers"] == json!([entry]));
        assert_eq!(api.get("/api/v1/nodes/host")["metadata"]["labels"]["troupe.test/rack"], "r1");
        host.feed("kubectl create -f -", OBJECTS);

        let inline = json!({"csi": {"driver": DRIVER, "volumeAttributes": {"greeting": "hello"}}});
        assert_eq!(output_of(&host, &pod_with("inline", "cat /v/greeting", inline, once())), "hello");
        delete(&host, "inline");
        assert_eq!(taken(), ["publish for inline", "unpublish"]);

        let pvc = || json!({"persistentVolumeClaim": {"claimName": "data"}});
        let script = format!("echo precious >/v/file; {IDLE}");
        let user = json!({"runAsUser": 1000, "fsGroup": 2000});
        api.post(PODS, &pod_with("writer", &script, pvc(), json!({"securityContext": user})));
        wait(&host, "writer", |pod| container(pod)["state"]["waiting"]["message"].text().contains("VolumeAttachment"));
        let attachment = wait_at(&host, ATTACHMENTS, |list| names(list).len() == 1)["items"][0].take();
        let attached = json!({"status": {"attached": true, "attachmentMetadata": {"device": "vdb"}}});
        api.patch(&format!("{ATTACHMENTS}/{}/status", name(&attachment)), &attached);
        assert_contains(&warning(&host, "writer", "FailedMount"), "NodeStageVolume: wrong password");
        api.patch("/api/v1/namespaces/default/secrets/login", &json!({"stringData": {"password": "sesame"}}));
        wait(&host, "writer", |pod| is_true(pod, "Ready"));
        let described = host.run("cat /var/lib/kubelet/pods/*/volumes/kubernetes.io~csi/disk/vol_data.json");
        let described: Value = serde_json::from_str(&described).unwrap();
        assert_eq!(
            [&described["specVolID"], &described["volumeHandle"], &described["driverName"]],
            ["disk", "disk-1", DRIVER]
        );
        let script = "until [ -s /v/file ]; do sleep 0.1; done; cat /v/file; stat -c %g /v/file";
        assert_eq!(output_of(&host, &pod_with("reader", script, pvc(), once())), "precious\n2000");
        delete(&host, "reader");
        assert_eq!(taken(), ["stage disk-1 vdb ext4", "publish for writer", "publish for reader", "unpublish"]);

        // A kubelet that has restarted still knows what to undo, and waits for the driver to do it.
        drop(server);
        fs::remove_file(SOCKET).unwrap();
        host.kill("troupe");
        host.run("troupe up --detach");
        host.api().delete(&format!("{PODS}/writer"));
        assert_contains(&warning(&host, "writer", "FailedUnmount"), "registered CSI drivers");
        assert_eq!(names(&host.api().get(ATTACHMENTS)), [name(&attachment)]);
        let _server = driver(&calls);
        wait(&host, "writer", |answer| answer["code"] == 404);
        wait_at(&host, ATTACHMENTS, |list| names(list).is_empty());
        assert_eq!(taken(), ["unpublish", "unstage disk-1"]);
        assert_eq!(host.run("find /var/lib/kubelet/{pods,plugins} -mindepth 1; cat disks/disk-1/file"), "precious");
    });
}

#[test]
fn a_driver_that_asks_for_tokens_gets_new_ones_at_each_republish() {
    sealed(|host| {
        let host = host.with("TROUPE_KUBELET__HOUSEKEEPING_SECONDS", 1);
        let mut api = host.up_with_node();
        let _server = driver(&Calls::default());
        let spec = json!({
            "podInfoOnMount": true, "volumeLifecycleModes": ["Ephemeral"], "requiresRepublish": true,
            "tokenRequests": [{"audience": "vault", "expirationSeconds": 600}],
        });
        api.post("/apis/storage.k8s.io/v1/csidrivers", &json!({"metadata": {"name": DRIVER}, "spec": spec}));
        start(&host, &pod_with("secretive", IDLE, json!({"csi": {"driver": DRIVER}}), json!({})));
        let given = || serde_json::from_str::<Value>(&host.run("kubectl exec secretive -- cat /v/tokens")).unwrap();
        let first = given()["vault"].take();
        let review = json!({"spec": {"token": first["token"], "audiences": ["vault"]}});
        let user = api.post("/apis/authentication.k8s.io/v1/tokenreviews", &review)["status"]["user"].take();
        assert_eq!(user["extra"]["authentication.kubernetes.io/pod-name"], json!(["secretive"]));
        until("a later token comes", || {
            given()["vault"]["expirationTimestamp"].text() > first["expirationTimestamp"].text()
        });
        delete(&host, "secretive");
    });
}
