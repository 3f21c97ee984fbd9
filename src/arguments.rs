//! The command line. The comments here are its help text.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};

use crate::commands::client;
use crate::roles::Role;

/// Kubernetes as actors on a message bus, with its state in Postgres
#[derive(Debug, Parser)]
#[command(
    version,
    after_help = "Examples:
  sudo troupe up --detach
  troupe why deployment/web
  troupe history configmap/settings --at 10m
  troupe sql 'SELECT name, node_name, restarts FROM pods'

Settings come from flags, then TROUPE_* variables, then the TOML file."
)]
pub struct Arguments {
    /// A TOML file of settings [default: /etc/troupe.toml, if it is there]
    #[arg(long, global = true, value_name = "FILE", env = "TROUPE_CONFIG", help_heading = "Settings")]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    pub flags: Flags,
    #[command(subcommand)]
    pub command: Subcommands,
}

/// The settings that have a flag.
#[derive(Debug, Default, Args)]
#[command(next_help_heading = "Settings")]
pub struct Flags {
    /// The directory that holds everything [default: /var/lib/troupe for root, else ~/.local/share/troupe]
    #[arg(long, global = true, value_name = "DIR")]
    pub data_dir: Option<String>,
    /// A containerd hosts.toml tree that names registry mirrors
    #[arg(long, global = true, value_name = "DIR")]
    pub registry_config: Option<String>,
    /// Use the container runtime at this socket, and start no containerd
    #[arg(long, global = true, value_name = "SOCKET")]
    pub cri_socket: Option<String>,
}

#[derive(Debug, Subcommand)]
pub enum Subcommands {
    /// Run a whole cluster on this host
    Up {
        /// Go to the background once the cluster is ready for pods: as a system service, where there is systemd
        #[arg(short, long)]
        detach: bool,
        /// Marks the process that `--detach` starts.
        #[arg(long, hide = true)]
        detached: bool,
        /// 1 makes this host the node; 0 runs no node, and needs no root; more are each in their own namespaces
        #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(..=250))]
        nodes: u8,
    },
    /// Stop Troupe until the next `up`; pods run on, with Services, DNS and Ingress
    Down {
        /// Stop the pods too, gracefully, and everything else that runs for them
        #[arg(long)]
        all: bool,
    },
    /// Stop the pods because the host is shutting down.
    #[command(hide = true)]
    Shutdown,
    /// Say whether the cluster is well, and what to do if it is not
    Status {
        /// Also show every server, process, actor and lease
        #[arg(short, long)]
        verbose: bool,
    },
    /// Stop Troupe, and remove its containers, mounts, links, rules and data
    Reset {
        /// Do not ask, even about volumes that hold data and keys that backups need
        #[arg(short, long)]
        yes: bool,
    },
    #[command(flatten)]
    Open(client::ClientCommand),
    /// Print a token with which another host can join
    Token {
        /// How long hosts can join with it
        #[arg(long, value_name = "TIME", default_value = "15m", value_parser = duration)]
        lifetime: Duration,
    },
    /// Make this host a node of a cluster, named after its hostname
    Join {
        /// From `troupe token`. A host that has joined before needs none
        #[arg(env = "TROUPE_TOKEN", hide_env_values = true)]
        token: Option<String>,
        /// Go to the background once it has joined: as a system service, where there is systemd
        #[arg(short, long)]
        detach: bool,
        /// Marks the process that `--detach` starts.
        #[arg(long, hide = true)]
        detached: bool,
    },
    /// Serve DNS and Ingress for a node's proxy.
    #[command(hide = true)]
    Dataplane { socket: PathBuf, settings: String },
    /// Run a command of Troupe's inside one of the machines of `up --nodes N`.
    #[command(hide = true)]
    Machine {
        number: u8,
        #[arg(required = true, trailing_var_arg = true)]
        arguments: Vec<OsString>,
    },
    /// Write the configuration for NATS servers of your own, with TLS and Troupe's accounts
    NatsConfig {
        /// Gets a directory for each server
        #[arg(value_name = "DIR")]
        into: PathBuf,
        /// The name or address of each server. Several make a cluster
        #[arg(required = true, value_name = "HOST")]
        hosts: Vec<String>,
    },
    /// Run only some actors, against a Postgres and a NATS that are already running
    Run {
        #[arg(required = true, value_name = "ROLE")]
        roles: Vec<Role>,
    },
    /// Save the whole cluster in one file, while it runs
    Backup { file: PathBuf },
    /// Replace the cluster, which must be down, with one from `troupe backup`
    Restore { file: PathBuf },
    /// Replace keys while the cluster runs
    #[command(subcommand)]
    Rotate(Rotation),
    /// Manage this node's images
    #[command(subcommand)]
    Image(ImageCommand),
}

#[derive(Debug, Subcommand)]
pub enum Rotation {
    /// Seal the cluster's keys under a new root key
    RootKey,
    /// Have the API and NATS serve with new certificates
    Certificates,
    /// Sign certificates with a new CA; the old one is trusted until --finish
    Ca {
        /// Stop trusting the old CA, and every certificate that it signed
        #[arg(long)]
        finish: bool,
        /// With --finish: even if that locks out nodes which are away
        #[arg(long, requires = "finish")]
        force: bool,
    },
    /// Sign service account tokens with a new key; the old one is accepted until --finish
    TokenKey {
        /// Refuse every token that the old key signed
        #[arg(long)]
        finish: bool,
    },
    /// Seal every Secret with a new key
    SecretsKey,
    /// Replace all of NATS's keys; nodes follow, and the feed's logins end
    BusKey,
}

#[derive(Debug, Subcommand)]
pub enum ImageCommand {
    /// Load images from archives, as made by `docker save` or in the OCI layout
    Import {
        /// A file, or - for standard input
        #[arg(required = true, value_name = "ARCHIVE")]
        archives: Vec<PathBuf>,
    },
    /// List the images
    #[command(visible_alias = "ls")]
    List,
    /// Remove images that no container is running
    #[command(visible_alias = "rm")]
    Remove {
        /// A name or an id. The image goes under all of its names
        #[arg(required = true, value_name = "IMAGE")]
        images: Vec<String>,
    },
}

fn duration(text: &str) -> Result<Duration, jiff::Error> {
    text.parse::<jiff::SignedDuration>()?.try_into()
}
