//! These commands' part of the command line. The comments here are its help text.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use troupe_model::history;

use super::user;

#[derive(Debug, Subcommand)]
pub enum ClientCommand {
    /// Say what is wrong with an object, its root cause and what to do, or list all that is unwell
    #[command(after_help = "Examples:
  troupe why                             all that is unwell in the namespace; -A for the cluster
  troupe why deployment/web              the diagnosis, and the chain of causes with timings
  troupe why pod/web-0 -n shop           also for a pod that is gone
  troupe why pod/web-0 --to service/db:5432
  troupe why pod/stuck -o json")]
    Why(WhyArguments),
    /// Show what was changed in a namespace or an object, or the object as it was
    #[command(after_help = "Examples:
  troupe history -n shop
  troupe history deployment/web
  troupe history configmap/settings --at 2026-01-31T09:00:00Z")]
    History(HistoryArguments),
    /// Put an object, or all in a namespace, back as it was
    #[command(after_help = "Examples:
  troupe rewind deployment/web           to just before its last change
  troupe rewind namespace/shop --to 30m
  troupe rewind secret/db --revision 4711 --dry-run")]
    Rewind(RewindArguments),
    /// Erase an object's past values, and what is kept for rewinding it
    #[command(after_help = "Examples:
  troupe forget secret/leaked
  troupe forget namespace/old --yes      all that is or was in it")]
    Forget(ForgetArguments),
    /// Say what would follow from a change, and write nothing. Exits with 3 if there would be problems
    #[command(after_help = "Examples:
  troupe plan -f app.yaml
  helm template shop ./chart | troupe plan -f - -n shop
  troupe plan --delete namespace/shop
  troupe plan --drain node-1
  troupe plan --lose node-1 -o json")]
    Plan(PlanArguments),
    /// See the cluster in a browser: at any moment, with what led there
    #[command(after_help = "Examples:
  troupe console
  troupe console -n shop --as alice      begin at a namespace, and see what alice sees
  troupe console --port 9000 --no-browser")]
    Console(ConsoleArguments),
    /// Query the cluster with SQL
    #[command(
        after_help = r#"Views: problems, objects, pods, containers, nodes, deployments, statefulsets, daemonsets, jobs,
  cronjobs, persistentvolumeclaims, services, events, history, accesses

Examples:
  troupe sql 'SELECT node_name, count(*), sum(cpu_request) FROM pods GROUP BY 1'
  troupe sql -o csv "SELECT kind, name FROM objects_at(now() - interval '1 hour')"
  psql "$(troupe sql --url)"
  troupe sql credentials shop-team -n shop"#
    )]
    Sql(Sql),
    /// Follow every change as CloudEvents, here or in any NATS client
    #[command(after_help = "Examples:
  troupe feed tail deployment -n shop
  troupe feed tail 'k8s.v1.*.*.*.*.deleted' -o json
  troupe feed credentials audit
  troupe feed revoke audit")]
    Feed(Feed),
    /// Give colleagues access to the cluster, and take it away
    #[command(after_help = "Examples:
  troupe user add alice --role edit -n shop
  troupe user add bob --role view -A
  troupe user remove alice")]
    User(UserArguments),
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
    #[arg(index = 1, value_name = "KIND/NAME")]
    pub object: Option<String>,
    /// The name, if it is not joined to the kind
    #[arg(index = 2, hide = true)]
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
    /// Look at the whole cluster
    #[arg(short = 'A', long, conflicts_with = "object")]
    pub all_namespaces: bool,
    /// Ask whether NetworkPolicies let the pod connect to pod/NAME:PORT, service/NAME:PORT or ADDRESS:PORT. Add /udp or
    /// /sctp for those
    #[arg(long, value_name = "DESTINATION", requires = "object")]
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
    #[arg(long, value_name = "TIME", requires = "object", value_parser = moment_from_now)]
    pub at: Option<Timestamp>,
    /// Print the object as it was at a revision
    #[arg(long, conflicts_with = "at", requires = "object", value_parser = clap::value_parser!(i64).range(0..))]
    pub revision: Option<i64>,
    /// Also show changes to the status, and to other fields that the cluster writes
    #[arg(long, requires = "object")]
    pub all: bool,
    /// Show only so many of the latest changes
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    pub limit: u32,
    /// An object's text is YAML
    #[arg(short, long, value_name = "FORMAT", default_value = "text", value_parser = text_or_json)]
    pub output: Output,
    #[command(flatten)]
    pub access: ClientFlags,
}

#[derive(Debug, Args)]
#[command(mut_arg("object", |object| object.required(true)))]
pub struct RewindArguments {
    #[command(flatten)]
    pub target: ObjectArguments,
    /// A time (UTC unless it says otherwise), or so long ago, such as 90m or 2d [default: just before the last change]
    #[arg(long, value_name = "TIME", value_parser = moment_from_now)]
    pub to: Option<Timestamp>,
    /// A revision, as `troupe history` shows them
    #[arg(long, conflicts_with = "to", value_parser = clap::value_parser!(i64).range(0..))]
    pub revision: Option<i64>,
    /// Show the difference, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Output,
    #[command(flatten)]
    pub access: ClientFlags,
}

#[derive(Debug, Args)]
#[command(mut_arg("object", |object| object.required(true)))]
pub struct ForgetArguments {
    #[command(flatten)]
    pub target: ObjectArguments,
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Output,
    #[command(flatten)]
    pub access: ClientFlags,
}

#[derive(Debug, Args)]
pub struct ConsoleArguments {
    /// On 127.0.0.1. 0 is any that is free [default: 8760, or any if that is taken]
    #[arg(long, value_name = "N")]
    pub port: Option<u16>,
    /// Only print the address
    #[arg(long)]
    pub no_browser: bool,
    /// Begin at this namespace's map
    #[arg(short, long)]
    pub namespace: Option<String>,
    #[command(flatten)]
    pub access: ClientFlags,
}

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("change").required(true).multiple(true)))]
pub struct PlanArguments {
    /// Apply a file, a directory, a URL, or - for standard input; may be repeated
    #[arg(short, long, value_name = "FILE", group = "change", value_delimiter = ',')]
    pub filename: Vec<PathBuf>,
    /// Also read the directories within a directory
    #[arg(short = 'R', long)]
    pub recursive: bool,
    /// Apply as `kubectl apply --server-side` does
    #[arg(long)]
    pub server_side: bool,
    /// Take over fields that others own
    #[arg(long, requires = "server_side")]
    pub force_conflicts: bool,
    /// Delete an object; may be repeated
    #[arg(long, value_name = "KIND/NAME", group = "change")]
    pub delete: Vec<String>,
    /// Cordon a node and evict its pods; may be repeated
    #[arg(long, value_name = "NODE", group = "change")]
    pub drain: Vec<String>,
    /// Have a node fail without warning; may be repeated
    #[arg(long, value_name = "NODE", group = "change")]
    pub lose: Vec<String>,
    /// [default: the context's]
    #[arg(short, long)]
    pub namespace: Option<String>,
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    pub color: clap::ColorChoice,
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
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
#[command(subcommand_negates_reqs = true, disable_help_subcommand = true)]
pub struct Sql {
    #[command(subcommand)]
    pub command: Option<SqlCommand>,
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

#[derive(Debug, Subcommand)]
pub enum SqlCommand {
    /// Issue a login of its own to a team or a tool, and print its URL
    Credentials(NewLogin),
    #[command(flatten)]
    Logins(LoginCommand),
}

#[derive(Debug, Args)]
pub struct NewLogin {
    pub name: String,
    /// Confine it to this namespace; may be repeated [default: it sees the whole cluster]
    #[arg(short, long, value_delimiter = ',')]
    pub namespace: Vec<String>,
}

#[derive(Debug, Subcommand)]
pub enum LoginCommand {
    /// Cut off every login that was issued under a name
    Revoke { name: String },
    /// List the logins that have not been revoked
    Logins,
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
        #[command(flatten)]
        login: NewLogin,
        /// The directory for the two files
        #[arg(long, value_name = "DIR", default_value = ".")]
        into: PathBuf,
    },
    #[command(flatten)]
    Logins(LoginCommand),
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

#[derive(Debug, Args)]
pub struct UserArguments {
    #[command(subcommand)]
    pub command: UserCommand,
    #[command(flatten)]
    pub access: ClientFlags,
}

#[derive(Debug, Subcommand)]
pub enum UserCommand {
    /// Give a user a role, and write NAME.kubeconfig for them. Run it again for another role, or a new kubeconfig
    Add(Box<AddUser>),
    /// End all of a user's kubeconfigs and connections at once, and delete their roles
    #[command(visible_alias = "rm")]
    Remove {
        #[arg(value_parser = user::parse_name)]
        name: String,
    },
    /// List the users, with their roles
    #[command(visible_alias = "ls")]
    List,
}

#[derive(Debug, Args)]
pub struct AddUser {
    #[arg(value_parser = user::parse_name)]
    pub name: String,
    /// A ClusterRole, such as view, edit, admin or cluster-admin
    #[arg(long, default_value = "view")]
    pub role: String,
    /// Where the role holds; may be repeated [default: the context's]
    #[arg(short, long, value_delimiter = ',')]
    pub namespace: Vec<String>,
    /// The role holds in the whole cluster
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    pub all_namespaces: bool,
    /// The Pod Security level to give those namespaces [default: baseline, if one has none and the role can write]
    #[arg(long, value_name = "LEVEL", value_parser = ["privileged", "baseline", "restricted"], conflicts_with = "all_namespaces")]
    pub pod_security: Option<String>,
    /// How long the kubeconfig works, from 10m up to a year
    #[arg(long, value_name = "TIME", default_value = "365d", value_parser = lifetime)]
    pub lifetime: Duration,
    /// The API's URL for that user [default: yours, or the cluster's own address if yours is a loopback one]
    #[arg(long, value_name = "URL")]
    pub server: Option<http::Uri>,
    /// The directory for the file
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub into: PathBuf,
}

fn lifetime(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_mins(10)..=Duration::from_hours(365 * 24);
    history::duration(text).filter(|it| allowed.contains(it)).ok_or("write such as 8h or 90d, from 10m up to 365d")
}

fn text_or_json(text: &str) -> Result<Output, String> {
    Output::from_str(if text == "yaml" { "text" } else { text }, false).map_err(|_| "use text, yaml or json".into())
}

fn moment_from_now(text: &str) -> Result<Timestamp, &'static str> {
    moment(text, Timestamp::now())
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
