//! A user's shell, with `troupe` and `kubectl` pointed at one data directory.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use troupe_bus::accounts::Accounts;

use super::{Api, image_archive, scratch, until};

#[derive(Clone)]
pub struct Host {
    pub data_dir: PathBuf,
    variables: BTreeMap<String, String>,
}

impl Host {
    /// A shell whose data directory is `name` in the scratch directory.
    pub fn new(name: &str) -> Self {
        let data_dir = scratch(name);
        let paths = [("TROUPE_DATA_DIR", data_dir.clone()), ("KUBECONFIG", data_dir.join("kubeconfig"))];
        let paths = paths.into_iter().chain([("HOME", scratch("home"))]);
        Self { data_dir, variables: paths.map(|(name, path)| (name.into(), path.display().to_string())).collect() }
    }

    /// The same shell with one more variable, such as a `TROUPE_*` setting.
    pub fn with(&self, name: &str, value: impl ToString) -> Self {
        let mut host = self.clone();
        host.variables.insert(name.into(), value.to_string());
        host
    }

    /// Starts a cluster that has no node, which is the quicker kind.
    #[track_caller]
    pub fn up(&self) -> Api {
        self.run("troupe up --detach --nodes 0");
        self.api()
    }

    /// Starts a cluster whose node, `host`, has [`super::IMAGE`].
    #[track_caller]
    pub fn up_with_node(&self) -> Api {
        self.run("troupe up --detach");
        self.import_image();
        self.api()
    }

    #[track_caller]
    pub fn import_image(&self) {
        self.run(format!("troupe image import {}", image_archive().display()));
    }

    /// A new client for the administrator.
    pub fn api(&self) -> Api {
        Api::new(&fs::read_to_string(&self.variables["KUBECONFIG"]).unwrap(), None)
    }

    /// A new client that has a bearer token, and no certificate.
    pub fn api_for_token(&self, token: &str) -> Api {
        Api::new(&fs::read_to_string(&self.variables["KUBECONFIG"]).unwrap(), Some(token))
    }

    /// The keys to the NATS that `troupe up` runs.
    pub fn accounts(&self) -> Accounts {
        let key = BASE64_STANDARD.decode(self.read("secrets/bus-key").trim()).unwrap();
        Accounts::new(move || Ok(key[..].try_into().unwrap()), self.read("nats-url"), self.read("nats-url"))
    }

    /// Runs a line of shell that must succeed, and gives its output, trimmed.
    #[track_caller]
    pub fn run(&self, line: impl AsRef<str>) -> String {
        self.feed(line, "")
    }

    /// [`Self::run`], with `input` on standard input.
    #[track_caller]
    pub fn feed(&self, line: impl AsRef<str>, input: &str) -> String {
        match self.outcome(line.as_ref(), input) {
            Ok(output) => output,
            Err(errors) => panic!("`{}` failed:\n{errors}", line.as_ref()),
        }
    }

    /// Runs a line of shell that must fail, and gives its standard error.
    #[track_caller]
    pub fn refused(&self, line: impl AsRef<str>) -> String {
        self.attempt(&line).expect_err(line.as_ref())
    }

    /// The output of a line of shell, or its standard error if it fails.
    pub fn attempt(&self, line: impl AsRef<str>) -> Result<String, String> {
        self.outcome(line.as_ref(), "")
    }

    fn outcome(&self, line: &str, input: &str) -> Result<String, String> {
        let mut command = self.shell(line);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    fn shell(&self, line: &str) -> Command {
        let mut command = Command::new("bash");
        command.args(["-euo", "pipefail", "-c", line]).envs(&self.variables);
        command
    }

    /// Starts one command and leaves it running. Its output goes to the log `name`.
    pub fn spawn(&self, name: &str, command: impl AsRef<str>) -> Background {
        fs::create_dir_all(scratch("logs")).unwrap();
        let log = scratch(&format!("logs/{name}.log"));
        let file = File::create(&log).unwrap();
        let mut command = self.shell(&format!("exec {}", command.as_ref()));
        let child = command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        Background { child, log }
    }

    /// Starts `troupe run ROLES`, and waits until they run.
    #[track_caller]
    pub fn run_roles(&self, name: &str, roles: &str) -> Background {
        let mut process = self.spawn(name, format!("troupe run {roles}"));
        process.wait_for("Running as");
        process
    }

    /// `kubectl get`, as JSON.
    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.run(format!("kubectl get {what} -o json"))).unwrap()
    }

    /// `kubectl apply`.
    #[track_caller]
    pub fn apply(&self, object: &Value) -> String {
        self.feed("kubectl apply -f -", &object.to_string())
    }

    /// The text of a file in the data directory.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.data_dir.join(name)).unwrap()
    }

    /// The process id on record for `troupe`, `postgres`, `nats-server` or `containerd`.
    pub fn pid(&self, binary: &str) -> i32 {
        let record = if binary == "troupe" { "troupe.lock".into() } else { format!("processes/{binary}") };
        self.read(&record).split(' ').next().unwrap().parse().unwrap()
    }

    /// Signals one of those. After a kill, its successor may have yet to start.
    pub fn signal(&self, binary: &str, signal: Signal) -> Pid {
        until("the process runs", || {
            let id = Pid::from_raw(self.pid(binary));
            kill(id, signal).map(|()| id)
        })
    }

    /// Sends SIGKILL to one of those, and waits until it is gone.
    pub fn kill(&self, binary: &str) {
        let id = self.signal(binary, Signal::SIGKILL);
        until("the process is gone", || kill(id, None).is_err());
    }
}

/// A command that runs beside the test.
pub struct Background {
    child: Child,
    log: PathBuf,
}

impl Background {
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into()
    }

    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        until(&format!("{text:?} is printed"), || {
            let ended = self.child.try_wait().unwrap();
            let output = self.output();
            assert!(ended.is_none() || output.contains(text), "it ended without printing {text:?}:\n{output}");
            output.contains(text)
        });
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().cast_signed()), signal).unwrap();
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        until("the command ends", || self.child.try_wait().unwrap())
    }
}

/// The ids of this machine's processes that have this name, in order. Those in containers count too.
pub fn processes_named(name: &str) -> Vec<i32> {
    let ids = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let has_name = |id: &i32| fs::read_to_string(format!("/proc/{id}/comm")).is_ok_and(|found| found.trim() == name);
    let mut ids: Vec<_> = ids.filter(has_name).collect();
    ids.sort();
    ids
}
