//! The cluster's names as a table, and the server between a pod and a stand-in upstream.

use std::net::Ipv4Addr;

use hickory_resolver::proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_resolver::proto::rr::{Name, RData, Record, RecordType};
use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::Forwarder;
use crate::testing::{Machine, Scenario, endpoint, service, settings};

fn scenario() -> Scenario {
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
    Scenario::of(objects.concat())
}

/// A `$` in `name` stands for the default namespace's domain.
fn query(name: &str, kind: RecordType) -> Vec<u8> {
    let name = Name::from_ascii(name.replace('$', "default.svc.cluster.local")).unwrap();
    Message::new(0, MessageType::Query, OpCode::Query).add_query(Query::query(name, kind)).to_vec().unwrap()
}

fn summary(answer: &[u8]) -> String {
    let answer = Message::from_vec(answer).unwrap();
    let records = answer.answers.iter().map(|record| match &record.data {
        RData::SRV(service) => format!("{}:{}", service.target.to_ascii().trim_end_matches('.'), service.port),
        other => other.to_string().trim_end_matches('.').into(),
    });
    let words: Vec<_> = [format!("{:?}", answer.metadata.response_code)].into_iter().chain(records).collect();
    words.join(" ").replace("default.svc.cluster.local", "$")
}

async fn exchange(query: Vec<u8>, transport: Transport) -> io::Result<Vec<u8>> {
    const SERVER: &str = "10.96.0.10:53";
    if transport == Transport::Tcp {
        let mut stream = TcpStream::connect(SERVER).await?;
        write_framed(&mut stream, &query).await?;
        return read_framed(&mut stream).await;
    }
    let socket = UdpSocket::bind("0.0.0.0:0").await?;
    socket.send_to(&query, SERVER).await?;
    let mut answer = Vec::with_capacity(MAX_DATAGRAM_BYTES.into());
    socket.recv_buf(&mut answer).await.map(|_| answer)
}

fn decide(scenario: &Scenario, query: &[u8], transport: Transport) -> DnsDecision {
    message::decide(
        query,
        transport,
        Some(Zone { catalog: &scenario.catalog, settings: &settings("here", "192.0.2.2") }),
    )
}

#[test]
fn names_have_the_records_that_the_specification_gives_them() {
    let cases = [
        ("web.$", RecordType::A, "NoError 10.96.0.5"),
        ("WEB.default.svc.Cluster.Local", RecordType::A, "NoError 10.96.0.5"),
        ("web.$", RecordType::AAAA, "NoError"),
        ("_web._tcp.web.$", RecordType::SRV, "NoError web.$:80"),
        ("_web._udp.web.$", RecordType::SRV, "NXDomain"),
        ("db.$", RecordType::A, "NoError 10.244.0.2 10.244.0.3"),
        ("db-0.db.$", RecordType::A, "NoError 10.244.0.2"),
        ("10-244-0-3.db.$", RecordType::A, "NoError 10.244.0.3"),
        ("db-2.db.$", RecordType::A, "NXDomain"),
        ("db.$", RecordType::SRV, "NoError 10-244-0-3.db.$:8080 db-0.db.$:8080"),
        ("empty.$", RecordType::A, "NXDomain"),
        ("alias.$", RecordType::A, "NoError web.$ 10.96.0.5"),
        ("alias.$", RecordType::CNAME, "NoError web.$"),
        ("circle.$", RecordType::A, "ServFail"),
        ("10-244-7-7.any.pod.cluster.local", RecordType::A, "NoError 10.244.7.7"),
        ("5.0.96.10.in-addr.arpa", RecordType::PTR, "NoError web.$"),
        ("2.0.244.10.in-addr.arpa", RecordType::PTR, "NoError db-0.db.$"),
        ("9.0.244.10.in-addr.arpa", RecordType::PTR, "NXDomain"),
        ("$", RecordType::A, "NoError"),
        ("web.svc.cluster.local", RecordType::A, "NXDomain"),
        ("example.test.$", RecordType::A, "NXDomain"),
        ("1.2.0.192.in-addr.arpa", RecordType::PTR, "upstream"),
        ("mycluster.local", RecordType::A, "upstream"),
    ];
    let scenario = scenario();
    for (name, kind, wanted) in cases {
        let answer = match decide(&scenario, &query(name, kind), Transport::Udp) {
            DnsDecision::Answer(reply) => summary(&reply.encode().unwrap()),
            _ => "upstream".into(),
        };
        assert_eq!(answer, wanted, "{name} {kind:?}");
    }
}

#[test]
fn an_srv_answer_brings_its_targets_addresses_if_they_fit() {
    let mut scenario = scenario();
    scenario.put(service(
        "some",
        json!({"clusterIP": "None"}),
        (1..=7).map(|it| endpoint(&format!("10.244.8.{it}"), "there")),
    ));
    let ask = |name, transport| {
        let DnsDecision::Answer(reply) = decide(&scenario, &query(name, RecordType::SRV), transport) else { panic!() };
        Message::from_vec(&reply.encode().unwrap()).unwrap()
    };
    let added = |name| {
        let records = ask(name, Transport::Udp).additionals.into_iter();
        Vec::from_iter(
            records.map(|it| format!("{} {}", it.name.to_ascii().replace("default.svc.cluster.local.", "$"), it.data)),
        )
    };
    assert_eq!(added("_web._tcp.web.$"), ["web.$ 10.96.0.5"]);
    assert_eq!(added("_web._tcp.db.$"), ["10-244-0-3.db.$ 10.244.0.3", "db-0.db.$ 10.244.0.2"]);
    for (transport, additionals) in [(Transport::Udp, 0), (Transport::Tcp, 7)] {
        let reply = ask("_web._tcp.some.$", transport);
        assert_eq!((reply.answers.len(), reply.additionals.len(), reply.metadata.truncation), (7, additionals, false));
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
    let upstream = Upstream::new(resolv_conf.path().into(), [10, 96, 0, 10].into());
    node.run(async {
        let settings = settings("here", "192.0.2.2");
        let shared_catalog = SharedCatalog::default();
        let catalog = scenario().catalog;
        Forwarder::new(settings.clone()).unwrap().sync(&catalog).await.unwrap();
        shared_catalog.publish(catalog);
        let wanted = take_address(&settings).await.unwrap().into();
        let server = Arc::new(DnsServer { settings, shared_catalog, upstream });
        let mut ports = sockets::OpenPorts::default();
        assert!(ports.set(wanted, |_, socket| server.clone().serve(socket, CancellationToken::new())).await.is_empty());
        tokio::spawn(ports.drain());
        tokio::spawn(answer_everything(UdpSocket::bind("127.0.0.1:53").await.unwrap()));
    });
    let ask = |name: &str, transport| {
        let query = query(name, RecordType::A);
        pod.run(exchange(query, transport)).unwrap()
    };
    assert_eq!(summary(&ask("web.$", Transport::Udp)), "NoError 10.96.0.5");
    assert_eq!(summary(&ask("example.test", Transport::Udp)), "NoError 203.0.113.7");
    assert_eq!(summary(&ask("away.$", Transport::Udp)), "NoError example.test 203.0.113.7");
    assert_eq!(summary(&ask("example.test", Transport::Tcp)), "NoError 203.0.113.7");
    assert_eq!(summary(&ask("other.test", Transport::Tcp)), "NoError 203.0.113.8");
    assert_eq!(summary(&ask("missing.test", Transport::Udp)), "NXDomain");
    std::fs::write(&resolv_conf, "nameserver 127.0.0.2\n").unwrap();
    assert_eq!(summary(&ask("example.test", Transport::Udp)), "ServFail");

    let cut = ask("many.$", Transport::Udp);
    let whole = ask("many.$", Transport::Tcp);
    assert!(cut.len() <= 512 && Message::from_vec(&cut).unwrap().metadata.truncation);
    assert_eq!(Message::from_vec(&whole).unwrap().answers.len(), 200);

    node.run(crate::reset()).unwrap();
    assert!(node.run(UdpSocket::bind("10.96.0.10:0")).is_err());
}

/// Denies `missing.test`. To each other query it gives the next address, so that a cached answer can be told.
async fn answer_everything(socket: UdpSocket) {
    let mut buffer = [0; 512];
    for last in 7.. {
        let (length, client) = socket.recv_from(&mut buffer).await.unwrap();
        let mut reply = Message::from_vec(&buffer[..length]).unwrap().into_response();
        let name = reply.queries[0].name().clone();
        match name.to_ascii().as_str() {
            "missing.test." => reply.metadata.response_code = ResponseCode::NXDomain,
            _ => reply.answers.push(Record::from_rdata(name, 60, RData::A(Ipv4Addr::new(203, 0, 113, last).into()))),
        }
        socket.send_to(&reply.to_vec().unwrap(), client).await.unwrap();
    }
}

#[test]
fn a_damaged_query_gets_a_readable_answer_or_none() {
    let config =
        ProptestConfig { cases: 8192, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() };
    let scenario = scenario();
    let whole = query("alias.$", RecordType::A);
    proptest!(config, |(
        edits in prop::collection::vec((0..whole.len(), prop_oneof![0..3u8, Just(0xc0), any::<u8>()]), 0..4),
        tail in prop::collection::vec(prop_oneof![0..3u8, Just(41), any::<u8>()], 0..30),
        length in 0..120usize,
    )| {
        let mut query = [&whole[..], &tail].concat();
        edits.into_iter().for_each(|(position, byte)| query[position] = byte);
        query.truncate(length);
        if let DnsDecision::Answer(reply) | DnsDecision::Forward(reply, _) = decide(&scenario, &query, Transport::Udp) {
            let answer = reply.encode().unwrap();
            prop_assert_eq!(Message::from_vec(&answer).unwrap().metadata.id.to_be_bytes(), [query[0], query[1]]);
        }
    });
}
