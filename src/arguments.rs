//! The command line. The comments here are its help text.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use crate::roles::Role;

/// Kubernetes as actors on a message bus, with its state in Postgres
#[derive(Debug, Parser)]
#[command(version, after_help = "Settings come from flags, then TROUPE_* variables, then the TOML file.")]
pub struct Arguments {
    /// A TOML file of settings [default: /etc/troupe.toml, if it is there]
    #[arg(long, global = true, value_name = "FILE", env = "TROUPE_CONFIG", help_heading = "Settings")]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    pub flags: Flags,
    #[command(subcommand)]
    pub command: Command,
}

/// The settings that have a flag.
#[derive(Debug, Default, Args)]
#[command(next_help_heading = "Settings")]
pub struct Flags {
    /// The folder that holds everything [default: /var/lib/troupe for root, else ~/.local/share/troupe]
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
pub enum Command {
    /// Run a whole cluster on this host
    Up {
        /// Go to the background once the cluster is ready for pods
        #[arg(short, long)]
        detach: bool,
        /// Marks the process that `--detach` starts.
        #[arg(long, hide = true)]
        detached: bool,
        /// 1 makes this host the node; 0 runs no node, and needs no root
        #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(..=1))]
        nodes: u8,
    },
    /// Stop Troupe and its servers; containers run on, and Services keep forwarding
    Down,
    /// Show every server, process, actor and lease
    Status,
    /// Stop Troupe, and remove its containers, mounts, links, rules and data
    Reset,
    /// Run only some actors, against a Postgres and a NATS that are already running
    Run {
        #[arg(required = true, value_name = "ROLE")]
        roles: Vec<Role>,
    },
    /// Manage this node's images
    #[command(subcommand)]
    Image(ImageCommand),
}

#[derive(Debug, Subcommand)]
pub enum ImageCommand {
    /// Load images from archives, as made by `docker save` or in the OCI layout
    Import {
        #[arg(required = true, value_name = "ARCHIVE")]
        archives: Vec<PathBuf>,
    },
}
