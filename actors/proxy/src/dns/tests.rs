//! The cluster's names as a table, and the server between a pod and a stand-in upstream.

use std::net::Ipv4Addr;

use proptest::prelude::*;
use serde_json::json;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, ResourceRecord, TYPE};

use super::upstream::exchange;
use super::*;
use crate::Forwarder;
use crate::testing::{Machine, World, endpoint, service, settings};

fn world() -> World {
    let members = [
        json!({"addresses": ["10.244.0.2"], "hostname": "db-0"}),
        json!({"addresses": ["10.244.0.3"]}),
        json!({"addresses": ["10.244.0.4"], "hostname": "db-2", "conditions": {"ready": false}}),
    ];
    let alias = |name, target: &str| service(name, json!({"type": "ExternalName", "externalName": target}), []);
    let many = (1..=200).map(|last| endpoint(&format!("10.244.9.{last}"), "there"));
    let objects = [
        service("web", json!({"clusterIP": "10.96.0.5"}), []),
        service("db", json!({"clusterIP": "None"}), members),
        service("empty", json!({"clusterIP": "None"}), []),
        service("many", json!({"clusterIP": "None"}), many),
        alias("alias", "web.default.svc.cluster.local."),
        alias("circle", "circle.default.svc.cluster.local"),
        alias("away", "example.test"),
    ];
    World::of(objects.concat())
}

/// A `$` in `name` stands for the default namespace's domain.
fn query(name: &str, kind: TYPE) -> Vec<u8> {
    let (mut query, name) = (Packet::new_query(0), name.replace('$', "default.svc.cluster.local"));
    query.questions.push(Question::new(Name::new_unchecked(&name), kind.into(), CLASS::IN.into(), false));
    query.build_bytes_vec().unwrap()
}

fn summary(answer: &[u8]) -> String {
    let answer = Packet::parse(answer).unwrap();
    let records = answer.answers.iter().map(|record| match &record.rdata {
        RData::A(address) => Ipv4Addr::from(address.address).to_string(),
        RData::CNAME(alias) => alias.0.to_string(),
        RData::PTR(pointer) => pointer.0.to_string(),
        RData::SRV(service) => format!("{}:{}", service.target, service.port),
        other => format!("{other:?}"),
    });
    let words: Vec<_> = [format!("{:?}", answer.rcode())].into_iter().chain(records).collect();
    words.join(" ").replace("default.svc.cluster.local", "$")
}

fn decide(world: &World, query: &[u8], transport: Transport) -> Decision {
    message::decide(query, transport, Some(Zone { catalog: &world.catalog, settings: &settings("here", "192.0.2.2") }))
}

#[test]
fn names_have_the_records_that_the_specification_gives_them() {
    let cases = [
        ("web.$", TYPE::A, "NoError 10.96.0.5"),
        ("WEB.default.svc.Cluster.Local", TYPE::A, "NoError 10.96.0.5"),
        ("web.$", TYPE::AAAA, "NoError"),
        ("_web._tcp.web.$", TYPE::SRV, "NoError web.$:80"),
        ("_web._udp.web.$", TYPE::SRV, "NameError"),
        ("db.$", TYPE::A, "NoError 10.244.0.2 10.244.0.3"),
        ("db-0.db.$", TYPE::A, "NoError 10.244.0.2"),
        ("10-244-0-3.db.$", TYPE::A, "NoError 10.244.0.3"),
        ("db-2.db.$", TYPE::A, "NameError"),
        ("db.$", TYPE::SRV, "NoError 10-244-0-3.db.$:8080 db-0.db.$:8080"),
        ("empty.$", TYPE::A, "NameError"),
        ("alias.$", TYPE::A, "NoError web.$ 10.96.0.5"),
        ("alias.$", TYPE::CNAME, "NoError web.$"),
        ("circle.$", TYPE::A, "ServerFailure"),
        ("10-244-7-7.any.pod.cluster.local", TYPE::A, "NoError 10.244.7.7"),
        ("5.0.96.10.in-addr.arpa", TYPE::PTR, "NoError web.$"),
        ("2.0.244.10.in-addr.arpa", TYPE::PTR, "NoError db-0.db.$"),
        ("9.0.244.10.in-addr.arpa", TYPE::PTR, "NameError"),
        ("$", TYPE::A, "NoError"),
        ("web.svc.cluster.local", TYPE::A, "NameError"),
        ("example.test.$", TYPE::A, "NameError"),
        ("1.2.0.192.in-addr.arpa", TYPE::PTR, "upstream"),
        ("mycluster.local", TYPE::A, "upstream"),
    ];
    let world = world();
    for (name, kind, wanted) in cases {
        let answer = match decide(&world, &query(name, kind), Transport::Udp) {
            Decision::Answer(reply) => summary(&reply.encode().unwrap()),
            _ => "upstream".into(),
        };
        assert_eq!(answer, wanted, "{name} {kind:?}");
    }
}

#[test]
fn a_pod_is_answered_over_udp_and_tcp_also_about_names_outside() {
    let node = Machine::new();
    node.add_bridge("troupe0", "10.244.0.1");
    let pod = node.plug("troupe0", "10.244.0.2");
    let resolv_conf = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&resolv_conf, "nameserver 10.96.0.10\nnameserver 127.0.0.2\n# local\nnameserver 127.0.0.1\n")
        .unwrap();
    let upstream = Upstream { resolv_conf: resolv_conf.path().into(), own_address: [10, 96, 0, 10].into() };
    node.run(async {
        let (settings, directory, catalog) = (settings("here", "192.0.2.2"), Directory::default(), world().catalog);
        Forwarder::new(settings.clone()).unwrap().sync(&catalog).await.unwrap();
        directory.publish(catalog);
        let wanted = take_address(&settings).await.unwrap().into();
        let (server, mut ports) = (Arc::new(Server { settings, directory, upstream }), sockets::OpenPorts::default());
        assert!(ports.set(wanted, |_, socket| server.clone().serve(socket, CancellationToken::new())).await.is_empty());
        tokio::spawn(ports.drain());
        tokio::spawn(answer_everything(UdpSocket::bind("127.0.0.1:53").await.unwrap()));
    });
    let ask = |name: &str, transport| {
        let query = query(name, TYPE::A);
        pod.run(async move { exchange(&query, ([10, 96, 0, 10], 53).into(), transport).await }).unwrap()
    };
    assert_eq!(summary(&ask("web.$", Transport::Udp)), "NoError 10.96.0.5");
    assert_eq!(summary(&ask("example.test", Transport::Udp)), "NoError 203.0.113.7");
    assert_eq!(summary(&ask("away.$", Transport::Udp)), "NoError example.test 203.0.113.7");
    assert_eq!(summary(&ask("example.test", Transport::Tcp)), "ServerFailure");

    let (cut, whole) = (ask("many.$", Transport::Udp), ask("many.$", Transport::Tcp));
    assert!(cut.len() <= 512 && Packet::parse(&cut).unwrap().has_flags(PacketFlag::TRUNCATION));
    assert_eq!(Packet::parse(&whole).unwrap().answers.len(), 200);

    node.run(crate::reset()).unwrap();
    assert!(node.run(UdpSocket::bind("10.96.0.10:0")).is_err());
}

async fn answer_everything(socket: UdpSocket) {
    let mut buffer = [0; 512];
    while let Ok((length, client)) = socket.recv_from(&mut buffer).await {
        let mut reply = Packet::parse(&buffer[..length]).unwrap().into_reply();
        let address = RData::A(Ipv4Addr::new(203, 0, 113, 7).into());
        reply.answers.push(ResourceRecord::new(reply.questions[0].qname.clone(), CLASS::IN, 60, address));
        socket.send_to(&reply.build_bytes_vec().unwrap(), client).await.unwrap();
    }
}

#[test]
fn a_damaged_query_gets_a_readable_answer_or_none() {
    let config =
        ProptestConfig { cases: 8192, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() };
    let (world, whole) = (world(), query("alias.$", TYPE::A));
    proptest!(config, |(
        edits in prop::collection::vec((0..whole.len(), prop_oneof![0..3u8, Just(0xc0), any::<u8>()]), 0..4),
        tail in prop::collection::vec(prop_oneof![0..3u8, Just(41), any::<u8>()], 0..30),
        length in 0..120usize,
    )| {
        let mut query = [&whole[..], &tail].concat();
        edits.into_iter().for_each(|(position, byte)| query[position] = byte);
        query.truncate(length);
        if let Decision::Answer(reply) | Decision::Forward(reply) = decide(&world, &query, Transport::Udp) {
            let answer = reply.encode().unwrap();
            prop_assert_eq!(Packet::parse(&answer).unwrap().id().to_be_bytes(), [query[0], query[1]]);
        }
    });
}
