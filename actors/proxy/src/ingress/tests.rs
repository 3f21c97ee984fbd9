//! Host and path rules as a table, and requests through real ports.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures::FutureExt;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsConnector;
use troupe_model::ingress::CONTROLLER;

use super::certificates::BadKeyPair;
use super::*;
use crate::sockets::{OpenPorts, Port, Socket};
use crate::testing::{Machine, Scenario, endpoint, service, settings};

fn class(name: &str, controller: &str, default: bool) -> Value {
    json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "IngressClass", "spec": {"controller": controller},
        "metadata": {"name": name, "annotations": {"ingressclass.kubernetes.io/is-default-class": default.to_string()}},
    })
}

fn backend(service: &str) -> Value {
    json!({"service": {"name": service, "port": {"number": 80}}})
}

/// Each rule is a host, a path's type, the path and a Service.
fn ingress(name: &str, class: Option<&str>, rules: &[[&str; 4]]) -> Value {
    let rule = |[host, kind, path, service]: &[&str; 4]| json!({"host": host, "http": {"paths": [{"pathType": kind, "path": path, "backend": backend(service)}]}});
    json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": name},
        "spec": {"ingressClassName": class, "rules": rules.iter().map(rule).collect::<Value>()},
    })
}

#[test]
fn the_most_specific_host_and_the_longest_path_win() {
    let rules = [
        ["shop.test", "Prefix", "/cart/", "cart"],
        ["shop.test", "Exact", "/cart", "summary"],
        ["shop.test", "Prefix", "/cart/pay", "pay"],
        ["*.shop.test", "ImplementationSpecific", "/", "tenant"],
        ["", "Prefix", "/any", "any"],
    ];
    let mut classless = ingress("classless", None, &[]);
    classless["spec"]["defaultBackend"] = backend("last");
    let mut scenario = Scenario::of([
        class("troupe", CONTROLLER, false),
        class("other", "other.test/ingress", true),
        ingress("ours", Some("troupe"), &rules),
        ingress("theirs", Some("other"), &[["theirs.test", "Prefix", "/", "theirs"]]),
        classless,
    ]);
    let cases = [
        ("shop.test", "/cart", "summary"),
        ("SHOP.test.", "/cart/", "cart"),
        ("shop.test", "/cart/payment", "cart"),
        ("shop.test", "/cart/pay/now", "pay"),
        ("shop.test", "/cartoon", "last"),
        ("a.shop.test", "/any", "tenant"),
        ("a.b.shop.test", "/any", "any"),
        ("theirs.test", "/", "last"),
    ];
    assert_eq!(Routing::of(&scenario.cluster).backend("shop.test", "/cartoon"), None);
    scenario.put([class("troupe", CONTROLLER, true)]);
    let routing = Routing::of(&scenario.cluster);
    for (host, path, service) in cases {
        assert_eq!(routing.backend(host, path).unwrap().service.1, service, "{host}{path}");
    }
}

#[test]
fn a_host_stays_with_its_namespace_until_that_shares_it() {
    let of = |namespace: &str, second: u8, rules: &[[&str; 4]]| {
        let mut ingress = ingress(&format!("i{second}"), Some("troupe"), rules);
        ingress["metadata"]["namespace"] = namespace.into();
        ingress["metadata"]["creationTimestamp"] = format!("2025-01-01T00:00:0{second}Z").into();
        ingress
    };
    let mut ours = of("ours", 1, &[["shop.test", "Prefix", "/a", "shop"], ["*.app.test", "Prefix", "/", "apps"]]);
    let mut bare = of("theirs", 3, &[]);
    bare["spec"]["defaultBackend"] = backend("last");
    let mut guarded = of("ours", 4, &[["shop.test", "Prefix", "/a/admin", "admin"]]);
    guarded["metadata"]["annotations"] = json!({"nginx.ingress.kubernetes.io/auth-type": "basic"});
    let theirs = of("theirs", 2, &[["shop.test", "Prefix", "/a/b", "thief"], ["x.app.test", "Prefix", "/", "thief"]]);
    let mut scenario = Scenario::of([class("troupe", CONTROLLER, false), ours.clone(), theirs, bare, guarded]);
    let answers = |scenario: &Scenario| {
        let routing = Routing::of(&scenario.cluster);
        let requests = [("shop.test", "/a/b"), ("x.app.test", "/"), ("shop.test", "/c"), ("new.test", "/")];
        assert!(routing.backend("shop.test", "/a/admin").unwrap().options.is_closed);
        requests.map(|(host, path)| routing.backend(host, path).map_or("none".into(), |it| it.service.1.to_string()))
    };
    assert_eq!(answers(&scenario), ["shop", "apps", "none", "last"]);
    ours["metadata"]["annotations"] = json!({"troupe.io/share-hosts": "friends, theirs"});
    scenario.put([ours]);
    assert_eq!(answers(&scenario), ["thief", "thief", "last", "last"]);
}

/// Answers a request with its own head, or upgrades it and echoes what follows.
async fn mirror(stream: TcpStream) -> std::io::Result<()> {
    let mut stream = BufReader::new(stream);
    let mut head = String::new();
    while stream.read_line(&mut head).await? > 2 {}
    if !head.contains("upgrade: websocket") {
        return stream.write_all(format!("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{head}").as_bytes()).await;
    }
    stream.write_all(b"HTTP/1.1 101 Switching\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n").await?;
    let mut word = [0; 4];
    stream.read_exact(&mut word).await?;
    stream.write_all(&word).await
}

async fn get(mut stream: impl AsyncRead + AsyncWrite + Unpin, path: &str, rest: &str) -> String {
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: shop.test:80\r\n{rest}").as_bytes()).await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    answer
}

fn server_of(scenario: &Scenario) -> IngressServer {
    let shared_catalog = SharedCatalog::default();
    shared_catalog.publish(scenario.catalog.clone());
    let dns = DnsServer::new(settings("here", "192.0.2.2"), shared_catalog.clone());
    IngressServer::new(shared_catalog, dns.into(), CancellationToken::new()).unwrap()
}

/// Gives what went wrong.
async fn route(server: &IngressServer, ports: &mut OpenPorts, scenario: &Scenario) -> String {
    server.route(&scenario.cluster);
    let wanted =
        server.ports().into_iter().map(|port| Port::Tcp(std::net::SocketAddrV4::new(0.into(), port))).collect();
    let serve = |port: Port, socket| {
        let Socket::Tcp(listener) = socket else { unreachable!() };
        server.clone().serve(listener, port.address().port()).boxed()
    };
    ports.set(wanted, serve).await.iter().map(Error::to_string).collect()
}

#[test]
fn requests_websockets_and_tls_pass_only_while_an_ingress_asks() {
    const CLOSE: &str = "Connection: close, secret\r\nSecret: 1\r\nX-Forwarded-For: 10.0.0.1\r\n\r\n";
    Machine::new().run(async {
        let rules = ["web", "dead", "absent"].map(|name| (name, format!("/{name}")));
        let mut shop =
            ingress("shop", Some("troupe"), &rules.each_ref().map(|(to, at)| ["shop.test", "Prefix", at, to]));
        shop["spec"]["tls"] = json!([{"hosts": ["shop.test"], "secretName": "shop"}]);
        let mut scenario = Scenario::of([class("troupe", CONTROLLER, false), shop.clone()]);
        scenario.put(service("web", json!({"clusterIP": "None"}), [endpoint("127.0.0.2", "here")]));
        scenario.put(service("dead", json!({"clusterIP": "10.96.0.5"}), [endpoint("127.0.0.3", "here")]));
        let pod = TcpListener::bind("127.0.0.2:8080").await.unwrap();
        tokio::spawn(sockets::accept(pod, 8, CancellationToken::new(), |stream, _| mirror(stream)));
        let server = server_of(&scenario);
        let mut ports = OpenPorts::default();

        let squatter = TcpListener::bind("0.0.0.0:80").await.unwrap();
        assert!(route(&server, &mut ports, &scenario).await.starts_with("cannot listen on port 80"));
        drop(squatter);
        assert_eq!(route(&server, &mut ports, &scenario).await, "");
        let connect = async |port| TcpStream::connect(("127.0.0.1", port)).await.unwrap();

        let seen = get(connect(80).await, "/web/a?b=c", CLOSE).await;
        for part in ["GET /web/a?b=c HTTP/1.1", "\nhost: shop.test:80", "x-forwarded-for: 127.0.0.1"] {
            assert!(seen.contains(part) && !seen.contains("secret") && !seen.contains("10.0.0.1"), "{seen}");
        }
        for (path, status) in [("/", "404"), ("/dead", "502"), ("/absent", "503"), ("/web/%2e%2e/admin", "400")] {
            assert_eq!(get(connect(80).await, path, CLOSE).await.split(' ').nth(1), Some(status), "{path}");
        }
        let talk = get(connect(80).await, "/web", "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\nping").await;
        assert!(talk.starts_with("HTTP/1.1 101") && talk.ends_with("ping"), "{talk}");

        let [made, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["shop.test".into()]).unwrap());
        let read = |key: String| {
            let data =
                json!({"tls.crt": BASE64_STANDARD.encode(made.cert.pem()), "tls.key": BASE64_STANDARD.encode(key)});
            KeyPair::of(&json!({"data": data}))
        };
        assert_eq!(read("junk".into()).certified().unwrap_err(), BadKeyPair::NoKey);
        assert_eq!(read(other.signing_key.serialize_pem()).certified().unwrap_err(), BadKeyPair::Mismatch);
        server.certify(("default".into(), "shop".into()), Some(&read(made.signing_key.serialize_pem())));
        let trust = tls::Trust::bundle(made.cert.pem().as_bytes()).unwrap();
        let tls = TlsConnector::from(Arc::new(trust.client().unwrap().with_no_client_auth()));
        let secure = tls.connect("shop.test".try_into().unwrap(), connect(443).await).await.unwrap();
        assert!(get(secure, "/web", CLOSE).await.contains("x-forwarded-proto: https"));

        scenario.delete([shop]);
        assert_eq!(route(&server, &mut ports, &scenario).await, "");
        while TcpListener::bind("0.0.0.0:80").await.and(TcpListener::bind("0.0.0.0:443").await).is_err() {
            tokio::task::yield_now().await;
        }
    });
}

/// Says in a header how it was asked, echoes the body, and ends with gRPC's trailer.
async fn describe(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, over: &'static str) {
    let respond = hyper::service::service_fn(move |request: Request<Incoming>| async move {
        let header = |name| request.headers().get(name).map_or("-", |value| value.to_str().unwrap());
        let host = request.uri().authority().map_or(header("host"), |it| it.as_str());
        let seen = format!("{over} {:?} {host} {} {}", request.version(), header("te"), header("cookie"));
        let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
        Response::builder().header("seen", seen).body(request.into_body().with_trailers(async { Some(Ok(trailers)) }))
    });
    let server = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
    let _ = server.serve_connection(TokioIo::new(stream), respond).await;
}

#[test]
fn http2_and_grpc_reach_backends_in_the_protocol_that_each_speaks() {
    Machine::new().run(async {
        let names = ["web", "h2c", "https", "grpcs", "alias", "loopback"];
        let paths = names.map(|name| (name, format!("/{name}")));
        let mut shop =
            ingress("shop", Some("troupe"), &paths.each_ref().map(|(to, at)| ["shop.test", "Prefix", at, to]));
        shop["spec"]["tls"] = json!([{"hosts": ["shop.test"], "secretName": "shop"}]);
        shop["metadata"]["annotations"] = json!({"troupe.io/ssl-redirect": "true"});
        shop["spec"]["defaultBackend"] = backend("absent");
        let mut scenario = Scenario::of([class("troupe", CONTROLLER, false), shop]);
        for (name, last, port) in [("web", 1, 8080), ("h2c", 2, 8080), ("https", 3, 8443), ("grpcs", 4, 8443)] {
            let ports = json!([{"port": 80, "targetPort": port, "appProtocol": name}]);
            let spec = json!({"clusterIP": format!("10.96.0.{last}"), "ports": ports});
            scenario.put(service(name, spec, [endpoint("127.0.0.2", "here")]));
        }
        for (name, target, port) in [("alias", "web.default.svc.cluster.local.", 80), ("loopback", "127.0.0.2", 8080)] {
            let ports = json!([{"port": 80, "targetPort": port}]);
            scenario.put(service(name, json!({"type": "ExternalName", "externalName": target, "ports": ports}), []));
        }
        let made = rcgen::generate_simple_self_signed(["shop.test".into()]).unwrap();
        let (certificate, key) = (made.cert.pem(), made.signing_key.serialize_pem());
        let secured = TlsAcceptor::from(Arc::new(tls::server(&certificate, &key, &certificate).unwrap()));
        let plain = TcpListener::bind("127.0.0.2:8080").await.unwrap();
        tokio::spawn(sockets::accept(plain, 8, CancellationToken::new(), |stream, _| describe(stream, "tcp")));
        let secure = TcpListener::bind("127.0.0.2:8443").await.unwrap();
        tokio::spawn(sockets::accept(secure, 8, CancellationToken::new(), move |stream, _| {
            secured.accept(stream).then(|stream| describe(stream.unwrap(), "tls"))
        }));
        let server = server_of(&scenario);
        let mut ports = OpenPorts::default();
        assert_eq!(route(&server, &mut ports, &scenario).await, "");
        let data = json!({"tls.crt": BASE64_STANDARD.encode(certificate), "tls.key": BASE64_STANDARD.encode(key)});
        server.certify(("default".into(), "shop".into()), Some(&KeyPair::of(&json!({"data": data}))));
        let connect = async |port| TcpStream::connect(("127.0.0.1", port)).await.unwrap();

        let moved = get(connect(80).await, "/web?a=b", "Connection: close\r\n\r\n").await;
        assert!(
            moved.starts_with("HTTP/1.1 308") && moved.contains("location: https://shop.test/web?a=b\r"),
            "{moved}"
        );
        let challenge = get(connect(80).await, "/.well-known/acme-challenge/x", "Connection: close\r\n\r\n").await;
        assert!(challenge.starts_with("HTTP/1.1 503"), "{challenge}");

        let mut config = tls::Trust::Anyone.client().unwrap().with_no_client_auth();
        config.alpn_protocols = vec![b"h2".into()];
        let stream = TlsConnector::from(Arc::new(config)).connect("shop.test".try_into().unwrap(), connect(443).await);
        let stream = TokioIo::new(stream.await.unwrap());
        let (mut client, connection) =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await.unwrap();
        tokio::spawn(connection);
        let mut ask = async |path: &str, kind: &str| {
            let request = Request::post(format!("https://shop.test{path}")).header("content-type", kind);
            let request = request.header("te", "trailers").header("cookie", "a=1").header("cookie", "b=2");
            client.send_request(request.body(Full::<Bytes>::from("ping")).unwrap()).await.unwrap()
        };
        for (path, kind, way) in [
            ("/web", "text/plain", "tcp HTTP/1.1"),
            ("/web", "application/grpc-web", "tcp HTTP/1.1"),
            ("/web", "application/grpc+proto", "tcp HTTP/2.0"),
            ("/h2c", "text/plain", "tcp HTTP/2.0"),
            ("/https", "text/plain", "tls HTTP/1.1"),
            ("/grpcs", "application/grpc", "tls HTTP/2.0"),
            ("/alias", "text/plain", "tcp HTTP/1.1"),
        ] {
            let response = ask(path, kind).await;
            assert_eq!(response.headers()["seen"], format!("{way} shop.test trailers a=1; b=2"), "{path} {kind}");
            let body = response.into_body().collect().await.unwrap();
            assert_eq!(
                body.trailers().is_some_and(|it| it["grpc-status"] == "0"),
                way.ends_with("2.0"),
                "{path} {kind}"
            );
            assert_eq!(body.to_bytes(), "ping");
        }
        assert_eq!(ask("/loopback", "text/plain").await.status(), 403);
    });
}
