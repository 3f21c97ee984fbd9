//! A small device plugin, whose devices are `/dev/zero` under other names.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use futures::StreamExt;
use futures::channel::mpsc;

use super::grpc::{self, Message, one};
use super::*;

pub const CHECKS: &[fn(&Host)] = &[a_plugins_devices_reach_containers];

const DIRECTORY: &str = "/var/lib/kubelet/device-plugins";
const GPU: &str = "troupe.test/gpu";

fn list(health: [&str; 3]) -> Message {
    let devices = ["a", "b", "c"].into_iter().zip(health);
    devices.fold(Message::default(), |list, (id, health)| list.with(1, Message::default().with(1, id).with(2, health)))
}

fn allocate(request: &Message) -> Message {
    let ids = Vec::from_iter(request.part(1).all(1).iter().map(|id| String::from_utf8_lossy(id.as_ref()).into_owned()));
    let device = |id: &String| Message::default().with(1, format!("/dev/gpu-{id}")).with(2, "/dev/zero").with(3, "r");
    let given = ids.iter().fold(Message::default(), |given, id| given.with(3, device(id)));
    Message::default().with(1, given.entry(1, "GPUS", &ids.join(",")))
}

/// It dials the bare path of the socket, so that is its `:authority`. No HTTP library would send this.
fn register_as_nvidia_does(request: &Message) {
    let socket = format!("{DIRECTORY}/kubelet.sock");
    let frame = |kind: u8, flags: u8, stream: u8, payload: &[u8]| {
        [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream], payload].concat()
    };
    let literal = |index: u8, value: &str| [&[index, value.len() as u8], value.as_bytes()].concat();
    let headers = [vec![0x83, 0x86], literal(4, "/v1beta1.Registration/Register")].concat();
    let mut stream = UnixStream::connect(&socket).unwrap();
    let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
    let [settings, first, rest] = [frame(4, 0, 0, &[]), frame(1, 0, 1, &headers), frame(9, 4, 1, &literal(1, &socket))];
    stream.write_all(&[preface, settings, first, rest, frame(0, 1, 1, &request.framed())].concat()).unwrap();
    // Only a call that succeeds is answered with data.
    loop {
        let mut head = [0; 9];
        stream.read_exact(&mut head).unwrap();
        stream.read_exact(&mut vec![0; usize::from(head[1]) << 8 | usize::from(head[2])]).unwrap();
        assert!(!matches!(head[3..5], [3 | 7, _] | [1, 5]), "the call was refused: {head:?}");
        if head[3] == 0 {
            return;
        }
    }
}

fn a_plugins_devices_reach_containers(host: &Host) {
    let (news, lists) = mpsc::unbounded();
    let lists = Mutex::new(Some(lists));
    let plugin = grpc::serve(&format!("{DIRECTORY}/gpu.sock"), move |method, request| match method {
        "/v1beta1.DevicePlugin/ListAndWatch" => Ok(lists.lock().unwrap().take().unwrap().boxed()),
        "/v1beta1.DevicePlugin/Allocate" => one(allocate(&request)),
        "/v1beta1.DevicePlugin/GetDevicePluginOptions" => one(Message::default().number(2, 1)),
        "/v1beta1.DevicePlugin/GetPreferredAllocation" => {
            let last = request.part(1).all(1).pop().unwrap();
            one(Message::default().with(1, Message::default().with(1, last)))
        }
        other => Err(format!("{other} is not served")),
    });
    let register = |version: &str| {
        let request = Message::default().with(1, version).with(2, "gpu.sock").with(3, GPU);
        grpc::call(&format!("{DIRECTORY}/kubelet.sock"), "/v1beta1.Registration/Register", &request)
    };
    let advertised = |all: &str, healthy: &str| {
        let holds =
            |node: &Value| node["status"]["capacity"][GPU] == all && node["status"]["allocatable"][GPU] == healthy;
        wait_at(host, "/api/v1/nodes/host", holds);
    };
    assert_eq!(register("v9"), "3");
    register_as_nvidia_does(&Message::default().with(1, "v1beta1").with(2, "gpu.sock").with(3, GPU));
    news.unbounded_send(list(["Healthy", "Unhealthy", "Healthy"])).unwrap();
    advertised("3", "2");

    let asking = |name, script, spec| pod(name, script, json!({"resources": {"limits": {GPU: "1"}}}), spec);
    start(host, &asking("gpu-holder", IDLE, json!({})));
    let script = "echo $GPUS /dev/gpu-*; head -c 3 /dev/gpu-$GPUS | wc -c";
    assert_eq!(output_of(host, &asking("gpu-second", script, once())), "a /dev/gpu-a\n3");
    delete(host, "gpu-holder");
    assert_eq!(output_of(host, &asking("gpu-third", "echo $GPUS", once())), "c");

    news.unbounded_send(list(["Healthy"; 3])).unwrap();
    advertised("3", "3");
    drop(plugin);
    advertised("3", "0");
}
