//! Arguments and terminal output.

mod arguments;
mod bans;
mod client;
mod explain;
mod failure;
mod fleet;
mod inspect;
mod key;
mod replay;
mod rules;
mod table;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use arguments::{Arguments, Command, KeyCommand, Run};
use clap::{CommandFactory, Parser};
use failure::Failure;

use crate::admin::{PurgeRequest, Purged, ShieldRequest, ShieldState};
use crate::config::{self, Config};
use crate::demo::{self, Demo};
use crate::server;

pub fn main() -> ExitCode {
    match dispatch(Arguments::parse().command) {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Config(report)) => {
            complain(&format!("{report}{} found\n", counted(report.error_count(), "error")))
        }
        Err(failure) => complain(&table::printable_lines(&format!("error: {failure}"))),
    }
    ExitCode::FAILURE
}

fn dispatch(command: Command) -> Result<(), Failure> {
    match command {
        Command::Run(Run { config: Some(path), .. }) => server::run(load(&path)?.0, Some(path), |_| {})?,
        Command::Run(Run { policy, upstream, listen, admin, https, .. }) => {
            let upstream = upstream.map(|origin| origin.to_string()).unwrap_or_default();
            server::run(
                config::built_in(policy, &upstream, listen, admin, https.into_https().as_ref())?,
                None,
                |_| {},
            )?;
        }
        Command::Init { policy, upstream, https } => {
            say(policy.file(upstream.map(|url| url.to_string()).as_deref(), https.into_https().as_ref()).trim_end())
        }
        Command::Demo { listen, admin, quiet } => {
            let demo = Demo::bind()?;
            server::run(demo.config(listen, admin)?, None, |addresses| {
                match demo.start(addresses.listeners.first().copied().filter(|_| !quiet)) {
                    Ok(()) => say(&demo::instructions(addresses)),
                    Err(error) => complain(&format!("error: cannot start the demo site: {error}\n")),
                }
            })?;
        }
        Command::Check { config: path } => {
            let (config, warnings) = load(&path)?;
            let (routes, limits) =
                (counted(config.routes.len(), "route"), counted(config.limits.iter().count(), "limit"));
            let warnings = if warnings > 0 { format!(", {}", counted(warnings, "warning")) } else { String::new() };
            let rules =
                if config.rules.is_empty() { String::new() } else { counted(config.rules.len(), "rule") + ", " };
            say(&format!(
                "{} is valid: {rules}{routes}, {limits}{warnings}",
                config::printable(&path.display().to_string())
            ));
        }
        Command::Explain(arguments) => say(&explain::explain(&load_for_trial(&arguments.config)?, &arguments)?),
        Command::Replay(arguments) => replay::run(&arguments)?,
        Command::Status { fleet: true, admin } => fleet::status(&admin)?,
        Command::Status { admin, .. } => inspect::status(&admin)?,
        Command::Reload { fleet: true, admin } => fleet::reload(&admin)?,
        Command::Reload { admin, .. } => inspect::reload(&admin)?,
        Command::Quota { client, admin } => inspect::quota(&admin, &client)?,
        Command::Why { request_id, admin } => inspect::why(&admin, &request_id)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "tanggul", &mut script);
            say(&String::from_utf8_lossy(&script));
        }
        Command::Schema => say(&format!("{:#}", config::schema())),
        Command::Key(KeyCommand::New { name, tier }) => say(&key::new(&name, tier.as_ref())?),
        Command::Key(KeyCommand::Revoke { name, admin }) => key::change(&admin, &name, "revoke")?,
        Command::Key(KeyCommand::Restore { name, admin }) => key::change(&admin, &name, "restore")?,
        Command::Purge { mut urls, prefix, tags, soft, admin } => {
            let request = PurgeRequest { url: urls.pop(), urls, tags, prefix, soft, ..PurgeRequest::default() };
            admin.show("POST", "purge", serde_json::to_value(request).ok(), |done: Purged| {
                format!("Purged {} {}.", config::printable(&done.purged), reach(done.fleet))
            })?;
        }
        Command::Acme { admin, .. } => {
            admin.show("POST", "acme/retry", None, |names: Vec<String>| match &names[..] {
                [] => "No order has failed.".to_owned(),
                _ => {
                    format!("Ordering {} now; `tanggul status` shows the result.", config::printable(&names.join(", ")))
                }
            })?
        }
        Command::Shield { mode, admin } if mode.eq_ignore_ascii_case("rotate") => {
            admin.show("POST", "shield/rotate", None, |_: ShieldState| {
                "The shield signs with a new secret.".to_owned()
            })?;
        }
        Command::Shield { mode, admin } => {
            admin.show("POST", "shield", serde_json::to_value(ShieldRequest { mode }).ok(), |state: ShieldState| {
                format!(
                    "The shield is set to {}, until the next order or until the file's mode changes.",
                    config::printable(&state.mode)
                )
            })?;
        }
        Command::Bans { admin, command } => bans::run(&admin, command)?,
        Command::Rules { admin, command } => rules::run(&admin, command)?,
    }
    Ok(())
}

/// Prints the warnings, and returns their count with the configuration.
fn load(path: &Path) -> Result<(Config, usize), Failure> {
    let loaded = config::load(path)?;
    complain(&loaded.warnings.to_string());
    Ok((loaded.config, loaded.warnings.warning_count()))
}

/// With the copies of downloaded lists that a node has kept.
fn load_for_trial(path: &Path) -> Result<Config, Failure> {
    let config = load(path)?.0;
    for name in crate::state::lists::restore(&config) {
        complain(&format!(
            "warning: `state_dir` has no copy of a download in the list `{name}`, so that counts as empty\n"
        ));
    }
    Ok(config)
}

/// Where an order holds.
fn reach(is_in_fleet: bool) -> &'static str {
    if is_in_fleet { "across the fleet" } else { "on this node" }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `println!` would panic when the reader of a pipe has gone.
fn say(text: &str) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

fn complain(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}
