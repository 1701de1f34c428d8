//! The command line.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Parser, Subcommand};
use serde_json::Value as Json;

use crate::config::{
    BuiltIn, Directory, DnsName, Email, Fault, Https, Name, Origin, ServerUrl, duration, listen_address, yaml_to_json,
};
use crate::replay::LogFormat;

/// An edge proxy that keeps a site up under abuse.
#[derive(Parser)]
#[command(name = "tanggul", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Serve in the foreground. SIGHUP reloads, SIGUSR2 upgrades, SIGTERM drains and exits
    Run(Run),
    /// Print a commented configuration file to start from
    Init {
        /// news, wordpress or api
        #[arg(long, value_name = "NAME", default_value = "news", value_parser = explained(BuiltIn::parse))]
        policy: BuiltIn,
        /// The origin [default: http://127.0.0.1:3000]
        #[arg(long, value_name = "URL", value_parser = explained(ServerUrl::parse))]
        upstream: Option<ServerUrl>,
        #[command(flatten)]
        https: Domains,
    },
    /// Run the built-in policy in front of a small news site, on loopback
    Demo {
        /// Send no made-up visitors
        #[arg(long)]
        quiet: bool,
        /// Where the site is served [default: 127.0.0.1:8080, or a free port]
        #[arg(long, value_name = "ADDR", value_parser = explained(listen_address))]
        listen: Option<SocketAddr>,
        /// Where the metrics are served [default: 127.0.0.1:9480, or a free port]
        #[arg(long, value_name = "ADDR", value_parser = explained(listen_address))]
        admin: Option<SocketAddr>,
    },
    /// Report every error and warning in a configuration
    Check {
        /// The configuration file
        #[arg(short, long, value_name = "FILE")]
        config: PathBuf,
    },
    /// Print the JSON Schema of the configuration file
    Schema,
    /// Make and revoke API keys
    #[command(subcommand)]
    Key(KeyCommand),
    /// Show which rules, route, limits, tier and key a request would meet, and why
    Explain(Explain),
    /// Run access logs through a policy, and report whom it would have refused
    Replay(Replay),
    /// Show how a running node is doing
    Status {
        /// List every node, with its version, its configuration's digest and its state
        #[arg(long)]
        fleet: bool,
        #[command(flatten)]
        admin: Admin,
    },
    /// Make a running node read its file again, and show any errors
    Reload {
        /// Make every node read its own file, and show each result
        #[arg(long)]
        fleet: bool,
        #[command(flatten)]
        admin: Admin,
    },
    /// Show what a client has left of each limit
    Quota {
        /// An address, or the name of an API key
        client: String,
        #[command(flatten)]
        admin: Admin,
    },
    /// Show why a recent request was refused, on any node
    Why {
        /// From the refusal's body or its X-Request-Id header
        request_id: String,
        #[command(flatten)]
        admin: Admin,
    },
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Remove URLs or tags from the cache, across the fleet
    Purge {
        /// A URL, or a path alone for every host
        #[arg(value_name = "URL", required_unless_present = "tags")]
        urls: Vec<String>,
        /// Remove every URL that starts with it
        #[arg(long, requires = "urls")]
        prefix: bool,
        /// Remove every response that has this tag in Surrogate-Key or Cache-Tag
        #[arg(long = "tag", value_name = "TAG")]
        tags: Vec<String>,
        /// Serve the old copy until the new one has been fetched
        #[arg(long)]
        soft: bool,
        #[command(flatten)]
        admin: Admin,
    },
    /// Try again at once to obtain the certificates whose orders have failed
    Acme {
        #[arg(value_parser = ["retry"], ignore_case = true)]
        action: String,
        #[command(flatten)]
        admin: Admin,
    },
    /// Set the shield's mode across the fleet, or rotate its secret
    Shield {
        #[arg(value_parser = ["auto", "observe", "always", "disabled", "rotate"], ignore_case = true)]
        mode: String,
        #[command(flatten)]
        admin: Admin,
    },
    /// List, add and remove bans, across the fleet
    Bans {
        #[command(flatten)]
        admin: Admin,
        #[command(subcommand)]
        command: BansCommand,
    },
    /// List, add and remove emergency rules, across the fleet
    Rules {
        #[command(flatten)]
        admin: Admin,
        #[command(subcommand)]
        command: RulesCommand,
    },
}

#[derive(Args)]
#[command(group(ArgGroup::new("source").required(true).args(["config", "upstream"])))]
pub struct Run {
    /// The configuration file
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["policy", "listen", "admin", "domains", "listen_http", "acme_email", "acme_directory", "acme_ca"])]
    pub config: Option<PathBuf>,
    /// Use no file: put a built-in policy in front of this origin
    #[arg(long, value_name = "URL", value_parser = explained(ServerUrl::parse))]
    pub upstream: Option<ServerUrl>,
    /// With --upstream: news, wordpress or api
    #[arg(long, value_name = "NAME", default_value = "news", value_parser = explained(BuiltIn::parse))]
    pub policy: BuiltIn,
    /// With --upstream: where clients connect [default: 0.0.0.0:8080, or with --domain port 443]
    #[arg(long, value_name = "ADDR", value_parser = explained(listen_address))]
    pub listen: Option<SocketAddr>,
    /// With --upstream: where metrics and the admin API are served [default: 127.0.0.1:9480]
    #[arg(long, value_name = "ADDR", value_parser = explained(listen_address))]
    pub admin: Option<SocketAddr>,
    #[command(flatten)]
    pub https: Domains,
}

#[derive(Args)]
pub struct Domains {
    /// Serve this name over HTTPS, with a certificate that is obtained and renewed by itself. May be given several times
    #[arg(long = "domain", value_name = "NAME", value_parser = explained(DnsName::parse))]
    domains: Vec<DnsName>,
    /// With --domain: where plain HTTP is redirected to HTTPS [default: port 80]
    #[arg(long, value_name = "ADDR", requires = "domains", value_parser = explained(listen_address))]
    listen_http: Option<SocketAddr>,
    /// With --domain: where the certificate authority may write to you
    #[arg(long, value_name = "ADDRESS", requires = "domains", value_parser = explained(Email::parse))]
    acme_email: Option<Email>,
    /// With --domain: the authority's directory [default: Let's Encrypt's]
    #[arg(long, value_name = "URL", requires = "domains", value_parser = explained(Directory::parse))]
    acme_directory: Option<Directory>,
    /// With --domain: a PEM file of the authorities to trust for that directory [default: the system's]
    #[arg(long, value_name = "FILE", requires = "domains")]
    acme_ca: Option<PathBuf>,
}

impl Domains {
    pub fn into_https(self) -> Option<Https> {
        let Domains { domains: names, listen_http, acme_email: email, acme_directory: directory, acme_ca } = self;
        let ca = acme_ca.map(|path| std::path::absolute(&path).unwrap_or(path));
        // On a machine with IPv6, one listener takes both kinds of address.
        let any = if std::net::UdpSocket::bind("[::1]:0").is_ok() {
            Ipv6Addr::UNSPECIFIED.into()
        } else {
            Ipv4Addr::UNSPECIFIED.into()
        };
        (!names.is_empty()).then_some(Https { names, any, listen_http, email, directory, ca })
    }
}

#[derive(Args)]
pub struct Explain {
    /// The configuration file
    #[arg(short, long, value_name = "FILE")]
    pub config: PathBuf,
    pub method: String,
    /// A whole URL, or a path
    pub url: String,
    /// The address that connects
    #[arg(long, value_name = "ADDR", default_value = "192.0.2.1")]
    pub ip: IpAddr,
    /// A request header. May be given several times
    #[arg(short = 'H', long = "header", value_name = "K: V")]
    pub headers: Vec<String>,
    /// Take the User-Agent's claim to be a crawler as verified
    #[arg(long)]
    pub verified: bool,
}

#[derive(Args)]
pub struct Replay {
    /// The configuration file
    #[arg(short, long, value_name = "FILE")]
    pub config: PathBuf,
    /// Logs of nginx, Apache, Caddy, Traefik, HAProxy, AWS or Tanggul, plain or gzip. `-` is standard input
    #[arg(value_name = "LOG", default_value = "-")]
    pub logs: Vec<PathBuf>,
    /// The logs' nginx `log_format`, if that is not `combined`
    #[arg(long, value_name = "NGINX_LOG_FORMAT", value_parser = explained(LogFormat::parse))]
    pub format: Option<LogFormat>,
    /// Also run a second configuration, and show what it changes
    #[arg(long, value_name = "FILE")]
    pub against: Option<PathBuf>,
    /// How far out of order a line may be
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = explained(duration))]
    pub window: Duration,
    /// The host of lines that name none, for routes that match on hosts
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    pub host: String,
    /// Take every claim to be a crawler as verified
    #[arg(long)]
    pub trust_crawlers: bool,
    /// Print JSON for scripts
    #[arg(long)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum KeyCommand {
    /// Print a new key, once, and the YAML that admits it
    New {
        /// Whose key it is
        #[arg(value_parser = explained(Name::parse))]
        name: Name,
        /// The tier whose limits it gets
        #[arg(long, value_parser = explained(Name::parse))]
        tier: Option<Name>,
    },
    /// Make the listed keys of this name count as unlisted, across the fleet
    Revoke {
        name: String,
        #[command(flatten)]
        admin: Admin,
    },
    /// Undo a revocation
    Restore {
        name: String,
        #[command(flatten)]
        admin: Admin,
    },
}

/// How to reach a running node. The token comes from TANGGUL_ADMIN_TOKEN.
#[derive(Args)]
pub struct Admin {
    /// The node's admin listener. Its token is read from TANGGUL_ADMIN_TOKEN
    #[arg(id = "admin", long = "admin", global = true, value_name = "URL", default_value = "http://127.0.0.1:9480", value_parser = explained(Origin::parse))]
    pub url: Origin,
    /// Print JSON for scripts
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum BansCommand {
    /// Show the bans in force
    List,
    /// Ban an address or a network
    Add {
        #[arg(value_name = "ADDR_OR_CIDR")]
        client: String,
        /// How long the ban lasts, such as 1h
        #[arg(long = "for", value_name = "DURATION")]
        length: String,
        /// A note for the list
        #[arg(long)]
        reason: Option<String>,
    },
    /// Remove the ban on an address, or every ban within a network
    Remove {
        #[arg(value_name = "ADDR_OR_CIDR")]
        client: String,
    },
}

#[derive(Subcommand)]
pub enum RulesCommand {
    /// Show the emergency rules in force, in the order in which they are tried
    List,
    /// Add a rule before all others, or replace the one with its name
    Add(NewRule),
    /// End an emergency rule early
    Remove { name: String },
}

#[derive(Args)]
#[command(group(ArgGroup::new("requests").required(true).multiple(true).args(["condition", "signature"])))]
pub struct NewRule {
    /// Its name in metrics and logs
    pub name: String,
    /// How long it lasts, such as 1h
    #[arg(long = "for", value_name = "DURATION")]
    pub length: String,
    /// Which requests it takes, as in the file: '{paths: [/search], not: {countries: [ID]}}'
    #[arg(long = "match", value_name = "YAML", value_parser = explained(yaml_to_json))]
    pub condition: Option<Json>,
    /// Take the requests that have this signature of the shield's. `tanggul status` lists them
    #[arg(long, value_name = "ID")]
    pub signature: Option<String>,
    /// allow, deny or challenge, or other keys of a rule: 'ban: 1h', 'limits: [strict]', 'respond: {status: 503}'
    #[arg(long, value_name = "WORD_OR_YAML", default_value = "challenge", value_parser = explained(yaml_to_json))]
    pub action: Json,
    /// Count and log, but do nothing
    #[arg(long)]
    pub dry_run: bool,
}

/// Lets an argument be parsed as the same value in the file is, with the same help.
fn explained<T>(parse: fn(&str) -> Result<T, Fault>) -> impl Fn(&str) -> Result<T, Fault> + Clone {
    move |text| parse(text.trim())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_two_arguments_of_a_command_clash() {
        super::Arguments::command().debug_assert();
    }
}
