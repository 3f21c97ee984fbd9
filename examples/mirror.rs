//! A subscriber to the feed that keeps a directory in step with the cluster: one JSON file for each object.
//!
//! It may be killed at any point, and NATS may restart or lose its stream. See `docs/feed.md`.
//!
//! ```sh
//! export NATS_URL=$(troupe feed credentials mirror) NATS_CREDS=mirror.creds NATS_CA=mirror-ca.pem
//! MIRROR=cluster cargo run --example mirror
//! ```

// The blocking client is deprecated in favour of async-nats. It is here as a client that Troupe itself does not use.
#![allow(deprecated)]

use std::error::Error;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, thread};

use nats::Connection;
use nats::jetstream::{AckPolicy, ConsumerConfig};
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const STREAM: &str = "FEED_V1";
const CONSUMER: &str = "mirror";
const TIMEOUT: Duration = Duration::from_secs(5);

pub fn main() -> Result<()> {
    let [url, credentials, ca, directory] =
        ["NATS_URL", "NATS_CREDS", "NATS_CA", "MIRROR"].map(|name| env::var(name).map_err(|_| format!("set {name}")));
    let url = url?;
    let credentials = credentials?;
    let ca = ca?;
    let mirror = Mirror(directory?.into());
    loop {
        let options = nats::Options::with_credentials(&credentials).add_root_certificate(&ca).tls_required(true);
        if let Err(error) = options.connect(&url).map_err(Into::into).and_then(|nats| follow(&nats, &mirror)) {
            eprintln!("{error}; trying again");
            thread::sleep(Duration::from_millis(500));
        }
    }
}

fn follow(nats: &Connection, mirror: &Mirror) -> Result<()> {
    // This finds the consumer where it stopped, or makes it anew if it was lost with the stream.
    let consumer = ConsumerConfig {
        durable_name: Some(CONSUMER.into()),
        ack_policy: AckPolicy::Explicit,
        // One at a time, so that an event which is delivered again is still in its place.
        max_ack_pending: 1,
        ack_wait: Duration::from_secs(2),
        ..ConsumerConfig::default()
    };
    nats::jetstream::new(nats.clone()).add_consumer(STREAM, consumer)?;
    let mut reached = mirror.revision().or_else(|_| mirror.list(nats))?;
    loop {
        let next = json!({"batch": 1, "expires": TIMEOUT.as_nanos() / 2}).to_string();
        let message = nats.request_timeout(&format!("$JS.API.CONSUMER.MSG.NEXT.{STREAM}.{CONSUMER}"), next, TIMEOUT)?;
        if message.data.is_empty() {
            continue;
        }
        let event: Value = serde_json::from_slice(&message.data).unwrap_or_default();
        match revision(&event) {
            Ok(revision) if revision == reached + 1 => reached = mirror.apply(&event)?,
            Ok(revision) if revision > reached => {
                println!("a hole between {reached} and {revision}");
                reached = mirror.list(nats)?;
            }
            // A repeat, or something that the list has shown already.
            _ => {}
        }
        message.ack()?;
    }
}

fn revision(holder: &Value) -> Result<u64> {
    Ok(holder["revision"].as_str().ok_or_else(|| format!("no revision in {holder}"))?.parse()?)
}

/// A directory with `objects/RESOURCE/[NAMESPACE/]NAME`, and the `revision` up to which events have been applied to them.
struct Mirror(PathBuf);

impl Mirror {
    fn revision(&self) -> Result<u64> {
        Ok(fs::read_to_string(self.0.join("revision"))?.parse()?)
    }

    /// Applying an event twice does no harm, so the revision is written last.
    fn apply(&self, event: &Value) -> Result<u64> {
        let path = self.0.join("objects").join(event["subject"].as_str().ok_or("an event has no subject")?);
        if event["type"] != "troupe.k8s.v1.deleted" {
            self.write(&path, &event["data"].to_string())?;
        } else if path.exists() {
            fs::remove_file(path)?;
        }
        self.reach(revision(event)?)
    }

    /// Begins again from the objects as they are. Events after the first page's revision bring all pages into line.
    fn list(&self, nats: &Connection) -> Result<u64> {
        if self.0.join("revision").exists() {
            fs::remove_file(self.0.join("revision"))?;
        }
        if self.0.join("objects").exists() {
            fs::remove_dir_all(self.0.join("objects"))?;
        }
        let ask = |after: &Value| -> Result<(u64, Value)> {
            let answer = nats.request_timeout("k8s.list.v1", json!({"continue": after}).to_string(), TIMEOUT)?;
            let page = serde_json::from_slice(&answer.data)?;
            Ok((revision(&page)?, page))
        };
        let (first_revision, mut page) = ask(&Value::Null)?;
        while !page["continue"].is_null() {
            for (subject, object) in page["objects"].as_object().into_iter().flatten() {
                self.write(&self.0.join("objects").join(subject), &object.to_string())?;
            }
            (_, page) = ask(&page["continue"])?;
        }
        println!("listed at {first_revision}");
        self.reach(first_revision)
    }

    fn reach(&self, revision: u64) -> Result<u64> {
        self.write(&self.0.join("revision"), &revision.to_string()).map(|()| revision)
    }

    fn write(&self, path: &Path, text: &str) -> Result<()> {
        fs::create_dir_all(path.parent().unwrap_or(&self.0))?;
        fs::write(self.0.join("draft"), text)?;
        Ok(fs::rename(self.0.join("draft"), path)?)
    }
}
