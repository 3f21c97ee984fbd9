//! A pod behind a Service, to show whether the data plane notices what is done to the rest.

use super::{Host, IMAGE, processes_named, until};

pub struct Web<'a> {
    host: &'a Host,
    url: String,
    process: i32,
    container: String,
}

const CONTAINER: &str = "kubectl get pod web -o 'jsonpath={..containerID} {..restartCount} {..ready}'";

impl Host {
    /// Starts the pod and the Service `web`, and waits until they serve.
    pub fn serve_web(&self) -> Web<'_> {
        self.run(format!("kubectl run web --image {IMAGE} --port 80 --expose"));
        self.run("kubectl wait --for condition=Ready pod/web --timeout 2m");
        let url = format!("http://{}/", self.run("kubectl get service web -o jsonpath={.spec.clusterIP}"));
        until("the Service forwards", || self.attempt(format!("curl -fsS -m 2 {url}")));
        Web { host: self, url, process: processes_named("httpd")[0], container: self.run(CONTAINER) }
    }
}

impl Web<'_> {
    /// The same process still answers through the Service. This needs no control plane.
    #[track_caller]
    pub fn assert_serves(&self) {
        assert_eq!(self.host.run(format!("curl -fsS -m 30 {}", self.url)), "hello from web");
        assert!(processes_named("httpd").contains(&self.process), "the server was restarted");
    }

    /// A kubelet that is at work again has left the pod as it was.
    #[track_caller]
    pub fn assert_undisturbed(&self) {
        self.host.run(format!("kubectl run latecomer --image {IMAGE} --restart Never -- true"));
        self.host.run("kubectl wait --for jsonpath={.status.phase}=Succeeded pod/latecomer --timeout 2m");
        assert_eq!(self.host.run(CONTAINER), self.container);
        self.assert_serves();
    }
}
