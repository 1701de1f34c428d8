//! The command line.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{ArgGroup, Args, Parser, Subcommand};

use crate::config::{Fault, Name, Origin, listen_address};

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
    /// Run the built-in policy in front of a small news site, on loopback
    Demo {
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
    /// Make API keys
    #[command(subcommand)]
    Key(KeyCommand),
    /// Remove a URL from the cache, across the fleet
    Purge {
        /// A URL, or a path alone for every host
        url: String,
        /// Remove every URL that starts with it
        #[arg(long)]
        prefix: bool,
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
    /// List, add and lift bans, across the fleet
    Bans {
        #[command(flatten)]
        admin: Admin,
        #[command(subcommand)]
        command: BansCommand,
    },
}

#[derive(Args)]
#[command(group(ArgGroup::new("policy").required(true).args(["config", "upstream"])))]
pub struct Run {
    /// The configuration file
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["listen", "admin"])]
    pub config: Option<PathBuf>,
    /// Use no file: put the built-in news policy in front of this origin
    #[arg(long, value_name = "URL", value_parser = explained(Origin::parse))]
    pub upstream: Option<Origin>,
    /// With --upstream: where clients connect [default: 0.0.0.0:8080]
    #[arg(long, value_name = "ADDR", value_parser = explained(listen_address))]
    pub listen: Option<SocketAddr>,
    /// With --upstream: where metrics and the admin API are served [default: 127.0.0.1:9480]
    #[arg(long, value_name = "ADDR", value_parser = explained(listen_address))]
    pub admin: Option<SocketAddr>,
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
}

/// How to reach a running node. The token comes from TANGGUL_ADMIN_TOKEN.
#[derive(Args)]
pub struct Admin {
    /// The node's admin listener. Its token is read from TANGGUL_ADMIN_TOKEN
    #[arg(long = "admin", global = true, value_name = "URL", default_value = "http://127.0.0.1:9480", value_parser = explained(Origin::parse))]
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
    /// Lift the ban on an address, or every ban within a network
    Remove {
        #[arg(value_name = "ADDR_OR_CIDR")]
        client: String,
    },
}

/// Lets an argument be parsed as the same value in the file is, with the same help.
fn explained<T>(parse: fn(&str) -> Result<T, Fault>) -> impl Fn(&str) -> Result<T, String> + Clone {
    move |text| parse(text.trim()).map_err(|fault| format!("{}; {}", fault.message, fault.help))
}
