//! These commands' part of the command line. The comments here are its help text.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use troupe_model::history;

#[derive(Debug, Subcommand)]
pub enum ClientCommand {
    /// Show the chain of causes behind an object, what ended a pod, or what keeps it pending
    #[command(after_help = "Examples:
  troupe why deployment/web              from the request to the endpoint, with timings
  troupe why pod/web-0 -n shop           also for a pod that is gone
  troupe why pod/web-0 --to service/db:5432
  troupe why pod/stuck -o json")]
    Why(WhyArguments),
    /// Show an object's changes, or the object as it was
    #[command(after_help = "Examples:
  troupe history deployment/web
  troupe history configmap/settings --at 2026-01-31T09:00:00Z
  troupe history deployment/web --at 10m | kubectl apply -f -")]
    History(HistoryArguments),
    /// Query the cluster with SQL
    #[command(after_help = r#"Views: objects, pods, containers, nodes, deployments, services, events, history

Examples:
  troupe sql 'SELECT node_name, count(*), sum(cpu_request) FROM pods GROUP BY 1'
  troupe sql -o csv "SELECT kind, name FROM objects_at(now() - interval '1 hour')"
  psql "$(troupe sql --url)""#)]
    Sql(Sql),
    /// Follow every change as CloudEvents, here or in any NATS client
    #[command(after_help = "Examples:
  troupe feed tail deployment -n shop
  troupe feed tail 'k8s.v1.*.*.*.*.deleted' -o json
  troupe feed credentials audit
  troupe feed revoke audit")]
    Feed(Feed),
    /// Print a script that completes Troupe's commands in a shell
    #[command(after_help = "Examples:
  source <(troupe completions bash)
  troupe completions fish >~/.config/fish/completions/troupe.fish")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClientFlags {
    /// [default: $KUBECONFIG, else the data directory's, else ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// A context of the kubeconfig other than its current one
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// Act as this user
    #[arg(long = "as", global = true, value_name = "USER")]
    pub impersonate: Option<String>,
}

#[derive(Debug, Args)]
pub struct ObjectArguments {
    /// Such as deployment/web. The kind is written as for kubectl
    #[arg(value_name = "KIND/NAME")]
    pub object: String,
    /// The name, if it is not joined to the kind
    #[arg(hide = true)]
    pub name: Option<String>,
    /// [default: the context's]
    #[arg(short, long)]
    pub namespace: Option<String>,
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    pub color: clap::ColorChoice,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Output {
    Text,
    Json,
}

#[derive(Debug, Args)]
pub struct WhyArguments {
    #[command(flatten)]
    pub target: ObjectArguments,
    /// Ask whether NetworkPolicies let the pod connect to pod/NAME:PORT, service/NAME:PORT or ADDRESS:PORT. Add /udp or
    /// /sctp for those
    #[arg(long, value_name = "DESTINATION")]
    pub to: Option<String>,
    /// [default: the pod's own]
    #[arg(long, value_name = "NAMESPACE", requires = "to")]
    pub to_namespace: Option<String>,
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Output,
    #[command(flatten)]
    pub access: ClientFlags,
}

#[derive(Debug, Args)]
pub struct HistoryArguments {
    #[command(flatten)]
    pub target: ObjectArguments,
    /// Print the object as it was at a time (UTC unless it says otherwise), or so long ago, such as 90m or 2d
    #[arg(long, value_name = "TIME", value_parser = |text: &str| moment(text, Timestamp::now()))]
    pub at: Option<Timestamp>,
    /// Print the object as it was at a revision
    #[arg(long, conflicts_with = "at", value_parser = clap::value_parser!(i64).range(0..))]
    pub revision: Option<i64>,
    /// Show only so many of the latest changes
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    pub limit: u32,
    /// An object's text is YAML
    #[arg(short, long, value_name = "FORMAT", default_value = "text", value_parser = text_or_json)]
    pub output: Output,
    #[command(flatten)]
    pub access: ClientFlags,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Rows {
    Table,
    Csv,
    Json,
}

#[derive(Debug, Args)]
pub struct Sql {
    /// One statement, or - to read it from standard input
    #[arg(required_unless_present = "url", conflicts_with = "url")]
    pub query: Option<String>,
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    pub output: Rows,
    /// Print the read-only login, for psql or Grafana
    #[arg(long)]
    pub url: bool,
    /// With --url: change its password, and end the sessions that used the old one
    #[arg(long, requires = "url", conflicts_with = "query")]
    pub rotate: bool,
    #[command(flatten)]
    pub access: ClientFlags,
}

#[derive(Debug, Args)]
pub struct Feed {
    #[command(subcommand)]
    pub command: FeedCommand,
    #[command(flatten)]
    pub access: ClientFlags,
}

#[derive(Debug, Subcommand)]
pub enum FeedCommand {
    /// Print changes as they happen
    Tail(Tail),
    /// Issue a login for any NATS client: writes NAME.creds and NAME-ca.pem, and prints the server's address
    Credentials {
        name: String,
        /// The directory for the two files
        #[arg(long, value_name = "DIR", default_value = ".")]
        into: PathBuf,
    },
    /// Cut off every login that was issued under a name
    Revoke { name: String },
    /// List the logins that have not been revoked
    Logins,
}

#[derive(Debug, Args)]
pub struct Tail {
    /// KIND, KIND/NAME, or a subject: k8s.v1.GROUP.KIND.NAMESPACE.NAME.VERB, with * and >
    pub filter: Option<String>,
    /// [default: all]
    #[arg(short, long)]
    pub namespace: Option<String>,
    #[arg(long, value_parser = history::ChangeVerb::ALL.map(history::ChangeVerb::name))]
    pub verb: Option<String>,
    /// JSON is one whole event on each line
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Output,
}

fn text_or_json(text: &str) -> Result<Output, String> {
    Output::from_str(if text == "yaml" { "text" } else { text }, false).map_err(|_| "use text, yaml or json".into())
}

fn moment(text: &str, now: Timestamp) -> Result<Timestamp, &'static str> {
    let in_utc = || Some(text.parse::<jiff::civil::DateTime>().ok()?.to_zoned(TimeZone::UTC).ok()?.timestamp());
    let ago = || now.checked_sub(history::duration(text.trim_end_matches(" ago"))?).ok();
    text.parse().ok().or_else(in_utc).or_else(ago).ok_or("write such as 2026-01-31T09:00:00Z, or 90m for so long ago")
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn a_moment_is_a_time_or_so_long_ago() {
        let now: Timestamp = "2026-01-31T09:00:00Z".parse().unwrap();
        for (text, expected) in [
            ("2026-01-31T10:00:00.5+02:00", Some("2026-01-31T08:00:00.5Z")),
            ("2026-01-31 08:00:00.25+00", Some("2026-01-31T08:00:00.25Z")),
            ("2026-01-30 07:15", Some("2026-01-30T07:15:00Z")),
            ("90m", Some("2026-01-31T07:30:00Z")),
            ("2d ago", Some("2026-01-29T09:00:00Z")),
            ("yesterday", None),
            ("", None),
        ] {
            assert_eq!(moment(text, now).ok().map(|it| it.to_string()).as_deref(), expected, "{text}");
        }
    }

    #[test]
    fn the_command_line_is_consistent() {
        crate::arguments::Arguments::command().debug_assert();
    }
}
