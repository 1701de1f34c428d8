//! `tanggul replay`.

use std::fs::File;
use std::io::IsTerminal;
use std::path::Path;

use indicatif::{ProgressBar, ProgressStyle};

use super::arguments::Replay;
use super::failure::Failure;
use super::table::table;
use super::{counted, load_for_trial, say};
use crate::config::printable;
use crate::engine::Decision;
use crate::replay::{self, ClientRow, Log, Options, Outcome, Report};

const CLIENTS_SHOWN: usize = 20;
const CAVEATS: &str = "\
What a log cannot tell:
  - Most logs stamp whole seconds, so a second's requests arrive here at once. Small bursts look worse than they were.
  - DNS is not asked, so a crawler is an ordinary client unless a range file, Tanggul's own log or --trust-crawlers vouches for it.
  - It holds no API keys, cookies or other headers, so those clients are keyed by address. Tanggul's own log names its keys.
  - It does not show how a refused client would have gone on, so none solves a challenge.
  - The shield, `newcomers`, emergency rules and the cache are left out, and all nodes count as one.";

pub fn run(arguments: &Replay) -> Result<(), Failure> {
    let config = load_for_trial(&arguments.config)?;
    let against = arguments.against.as_deref().map(load_for_trial).transpose()?;
    // It draws only on a terminal.
    let progress = ProgressBar::no_length();
    let template = if arguments.logs.iter().all(|path| path.is_file()) {
        "{wide_bar} {bytes} of {total_bytes}, {eta} left"
    } else {
        "{spinner} {bytes} read"
    };
    progress.set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()));
    let logs: Vec<Log> = arguments
        .logs
        .iter()
        .map(|path| open(path, &progress).map(|log| log.with_format(arguments.format.clone())))
        .collect::<Result<_, _>>()?;
    let options = Options { window: arguments.window, host: &arguments.host, trust_crawlers: arguments.trust_crawlers };
    let report = replay::replay(&config, against.as_ref(), logs, &options);
    progress.finish_and_clear();
    say(&if arguments.json { serde_json::to_string_pretty(&report).unwrap_or_default() } else { for_people(&report) });
    match report.requests == 0 && report.trouble.unreadable > 0 {
        true => Err(Failure::Usage(
            "no line could be read; for a format of your own, give nginx's `log_format` with --format",
        )),
        false => Ok(()),
    }
}

fn open(path: &Path, progress: &ProgressBar) -> Result<Log, Failure> {
    let opened = match path.to_str() {
        Some("-") if std::io::stdin().is_terminal() => return Err(Failure::Usage("name a log, or pipe one in")),
        Some("-") => Log::open("standard input".to_owned(), progress.wrap_read(std::io::stdin())),
        _ => File::open(path).and_then(|file| {
            progress.set_length(progress.length().unwrap_or(0) + file.metadata()?.len());
            Log::open(path.display().to_string(), progress.wrap_read(file))
        }),
    };
    opened.map_err(|error| Failure::Log(path.to_owned(), error))
}

fn for_people(report: &Report) -> String {
    let (outcome, trouble) = (&report.outcome, &report.trouble);
    let span = report.from.zip(report.to).map(|(from, to)| format!(", from {from:.0} to {to:.0}")).unwrap_or_default();
    let mut notes = vec![format!(
        "{} of {}{span}.",
        counted(report.requests as usize, "request"),
        counted(outcome.clients, "client")
    )];
    let note =
        |count: u64, noun: &str, text: &str| (count > 0).then(|| format!("{} {text}", counted(count as usize, noun)));
    notes.extend(note(trouble.unreadable, "line", "could not be read:"));
    notes.extend(
        trouble
            .unreadable_examples
            .iter()
            .flat_map(|bad| [format!("  {}:{}: {}", bad.file, bad.line, bad.why), format!("    {}", bad.text)]),
    );
    notes.extend(trouble.cut_short.iter().map(|cause| format!("Cut short: {cause}")));
    notes.extend(note(
        trouble.late,
        "line",
        "came later than --window allows, and ran at the time that had been reached.",
    ));
    notes.extend(note(
        trouble.jumps_back,
        "jump",
        "back in time: what followed ran as if it came next. Name the files instead of joining them.",
    ));
    notes.extend(note(
        outcome.unrouted,
        "request",
        "met no route and would get a 404. If routes match on hosts, give --host.",
    ));
    notes.extend(note(
        outcome.from_trusted_proxies,
        "request",
        "named only a trusted proxy, which then counts as the client.",
    ));

    let mut parts = vec![
        notes.iter().map(|note| printable(note)).collect::<Vec<_>>().join("\n"),
        decisions(outcome, report.requests),
        limits(outcome),
    ];
    parts.extend(rules(outcome));
    parts.push(format!(
        "{} would have been refused at least once, and {} banned.",
        counted(outcome.clients_refused, "client"),
        outcome.clients_banned
    ));
    parts.extend(clients(&outcome.refused));
    if let Some(against) = &report.against {
        parts.push(format!(
            "With the second configuration, {} would have been refused, and {} banned.",
            counted(against.outcome.clients_refused, "client"),
            against.outcome.clients_banned
        ));
        parts.push(decisions(&against.outcome, report.requests));
        let changes = against
            .changes
            .iter()
            .map(|change| [change.from.to_owned(), change.to.to_owned(), change.requests.to_string()]);
        parts.push(if against.changes.is_empty() {
            "It changes no decision.".to_owned()
        } else {
            table(["WAS", "BECOMES", "REQUESTS"], changes)
        });
        parts.extend(clients(&against.newly_refused).map(|rows| format!("Newly refused:\n{rows}")));
        parts.extend(clients(&against.no_longer_refused).map(|rows| format!("No longer refused:\n{rows}")));
    }
    parts.push(CAVEATS.to_owned());
    parts.join("\n\n")
}

fn decisions(outcome: &Outcome, requests: u64) -> String {
    let row = |decision: Decision| {
        let count = outcome.decisions[decision.into_str()];
        [
            decision.into_str().to_owned(),
            count.to_string(),
            format!("{:.2}%", count as f64 * 100.0 / requests.max(1) as f64),
        ]
    };
    let challenged = Some(Decision::Challenged).filter(|decision| outcome.decisions[decision.into_str()] > 0);
    let shown =
        [Decision::Allowed, Decision::Limited, Decision::Banned, Decision::Denied].into_iter().chain(challenged);
    table(["DECISION", "REQUESTS", "SHARE"], shown.map(row))
}

fn rules(outcome: &Outcome) -> Option<String> {
    let rows = outcome.rules.iter().map(|rule| {
        [
            format!("{}{}", rule.name, if rule.dry_run { ", dry run" } else { "" }),
            rule.matches.to_string(),
            rule.clients.to_string(),
        ]
    });
    (!outcome.rules.is_empty()).then(|| table(["RULE", "MATCHES", "CLIENTS"], rows))
}

fn limits(outcome: &Outcome) -> String {
    let rows = outcome.limits.iter().flat_map(|limit| {
        limit.sizes.iter().enumerate().map(move |(index, size)| {
            let tier = size.tier.as_ref().map(|tier| format!(" ({tier})")).unwrap_or_default();
            let once = |count: String| if index == 0 { count } else { String::new() };
            [
                format!("{}{tier}{}", limit.name, if limit.dry_run { ", dry run" } else { "" }),
                once(limit.refusals.to_string()),
                once(limit.clients_refused.to_string()),
                size.rate.clone(),
                size.burst.to_string(),
                size.burst_to_spare_99.to_string(),
                size.burst_to_spare_99_9.to_string(),
            ]
        })
    });
    table(["LIMIT", "REFUSALS", "CLIENTS", "RATE", "BURST", "TO SPARE 99%", "TO SPARE 99.9%"], rows)
}

fn clients(rows: &[ClientRow]) -> Option<String> {
    let row = |client: &ClientRow| {
        let mut rules: Vec<String> = client.limits.iter().map(|(limit, count)| format!("{limit} ({count})")).collect();
        rules.extend(client.rules.iter().map(|(rule, count)| format!("{rule} ({count})")));
        let bans =
            if client.bans > 0 { format!("{}, to step {}", client.bans, client.highest_step) } else { "-".to_owned() };
        let claim = client
            .claims_to_be
            .as_ref()
            .map(|crawler| format!("claims to be a crawler: {crawler}"))
            .unwrap_or_default();
        [
            client.client.clone(),
            client.requests.to_string(),
            client.limited.to_string(),
            client.banned.to_string(),
            bans,
            rules.join(", "),
            claim,
        ]
    };
    let more = if rows.len() > CLIENTS_SHOWN { "\n... --json lists more." } else { "" };
    (!rows.is_empty()).then(|| {
        table(["CLIENT", "REQUESTS", "LIMITED", "BANNED", "BANS", "BY", ""], rows.iter().take(CLIENTS_SHOWN).map(row))
            + more
    })
}
