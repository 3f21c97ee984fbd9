//! What the system tests are written with.
//!
//! ```ignore
//! #[test]
//! fn a_pod_runs() {
//!     sealed(|host| {
//!         host.up_with_node();
//!         host.run(format!("kubectl run web --image {IMAGE}"));
//!         until("the pod runs", || host.get("pod/web")["status"]["phase"] == "Running");
//!     });
//! }
//! ```
//!
//! A test need not clean up. When one fails, its pods, Events and the end of every log are shown with it.

mod api;
mod host;
mod image;
mod outside;
mod sql;
mod stream;
mod web;

use std::fmt::Debug;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

pub use self::api::{Api, config_map, name, names, revision};
pub use self::host::{Background, Host, processes_named};
pub use self::image::{IMAGE, binary_image, image_archive};
pub use self::outside::start_outside_servers;
pub use self::stream::nats_options;

pub const SEAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/system/harness/seal");
/// Far longer than anything takes on a busy machine. It only decides how soon a failure shows.
pub const TIMEOUT: Duration = Duration::from_secs(120);
/// The only variables that reach a sealed test: Troupe's log filter, and the knobs of the fault tests.
const PASSED_ON: [&str; 4] = ["TROUPE_LOG", "SEED", "FAULTS", "REPEATS"];

/// Runs `test` as root on a sealed machine of its own. It must be a closure written in the `#[test]` function.
///
/// Namespaces belong to a process, so this binary is started again, inside them, for this one test.
pub fn sealed<F: FnOnce(Host)>(test: F) {
    if std::env::var_os("SEAL").is_some() {
        let _post_mortem = PostMortem;
        return test(Host::new("troupe"));
    }
    let path = std::any::type_name::<F>().trim_end_matches("::{{closure}}");
    let (_, name) = path.split_once("::").unwrap();
    let as_root: &[&str] = if nix::unistd::Uid::effective().is_root() { &["env"] } else { &["sudo", "-n", "env"] };
    let path = format!("PATH={}:/usr/sbin:/sbin", std::env::var("PATH").unwrap());
    let binary = std::env::var("TROUPE_BIN").unwrap_or_else(|_| env!("CARGO_BIN_EXE_troupe").into());
    let output = Command::new(as_root[0])
        .args(&as_root[1..])
        .args(["-i", &path, &format!("TROUPE_BIN={binary}")])
        .args(PASSED_ON.iter().filter_map(|name| Some(format!("{name}={}", std::env::var(name).ok()?))))
        .arg(SEAL)
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", name, "--nocapture"])
        .output()
        .unwrap();
    let [out, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    println!("{errors}");
    assert!(output.status.success() && out.contains("1 passed"), "the sealed test failed ({})", output.status);
}

/// Shows the state in which a failed test leaves its cluster.
struct PostMortem;

impl Drop for PostMortem {
    fn drop(&mut self) {
        const LOOK: &str = "timeout 10 troupe status --verbose | grep -v ' 0 *running$' || true
             timeout 10 kubectl get nodes,pods -A -o wide | head -n 30 || true
             timeout 10 kubectl events -A | tail -n 20 || true";
        if std::thread::panicking() {
            eprintln!("{}", Host::new("troupe").attempt(LOOK).unwrap_or_default());
        }
    }
}

/// A path in this test's scratch directory, which is also the working directory.
pub fn scratch(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("SEAL").unwrap()).join(name)
}

/// Looks until it sees `true`, `Some` or `Ok`, and gives what that holds.
#[track_caller]
pub fn until<S: Sight>(what: &str, mut look: impl FnMut() -> S) -> S::Found {
    let began = Instant::now();
    loop {
        match look().found() {
            Ok(found) => return found,
            Err(instead) => assert!(began.elapsed() < TIMEOUT, "gave up waiting until {what}: {instead}"),
        }
        std::thread::sleep(Duration::from_millis(20).max(began.elapsed() / 20));
    }
}

pub trait Sight {
    type Found;
    fn found(self) -> Result<Self::Found, String>;
}

impl Sight for bool {
    type Found = ();
    fn found(self) -> Result<(), String> {
        self.then_some(()).found()
    }
}

impl<T> Sight for Option<T> {
    type Found = T;
    fn found(self) -> Result<T, String> {
        self.ok_or_else(|| "it never was so".into())
    }
}

impl<T, E: Debug> Sight for Result<T, E> {
    type Found = T;
    fn found(self) -> Result<T, String> {
        self.map_err(|error| format!("{error:?}"))
    }
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// For the few steps that speak to the bus.
pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(TIMEOUT, work).await.unwrap() })
}
