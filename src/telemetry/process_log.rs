//! The process's own log on standard error, with a bound on how often each message repeats.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus::IntCounter;
use tracing::callsite::Identifier;
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

use super::lines::Lines;
use super::metrics::Metrics;

/// Each place in the code may log this many lines in each period.
const LINES: u32 = 20;
const PERIOD: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct ProcessLog(Arc<Lines>);

impl ProcessLog {
    /// `TANGGUL_LOG` sets the level. Libraries speak only at `debug`: they log errors that any
    /// client can cause, and that the access log and the metrics already show.
    pub fn install(metrics: &Metrics) -> io::Result<Self> {
        let dropped = metrics.log_lines_dropped.with_label_values(&["process"]);
        let log = ProcessLog(Arc::new(Lines::start("process-log", io::stderr(), dropped.clone())?));
        let level =
            std::env::var("TANGGUL_LOG").ok().filter(|level| !level.is_empty()).and_then(|level| level.parse().ok());
        let level = level.unwrap_or(LevelFilter::INFO);
        let libraries = if level >= LevelFilter::DEBUG { LevelFilter::WARN } else { LevelFilter::OFF };
        let targets = Targets::new().with_target("tanggul", level).with_default(libraries);
        let writer = log.clone();
        let format = fmt::layer().with_target(false).with_writer(move || writer.clone());
        let throttle = Throttle { windows: Mutex::default(), dropped };
        let subscriber = tracing_subscriber::registry().with(targets).with(throttle).with(format);
        if libraries == LevelFilter::OFF {
            tracing::subscriber::set_global_default(subscriber).map_err(io::Error::other)?;
        } else {
            subscriber.try_init().map_err(io::Error::other)?;
        }
        Ok(log)
    }

    pub fn finish(&self) {
        self.0.flush();
    }
}

impl io::Write for ProcessLog {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.push(line.to_vec());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Throttle {
    windows: Mutex<HashMap<Identifier, (Instant, u32)>>,
    dropped: IntCounter,
}

impl<S: Subscriber> Layer<S> for Throttle {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        // What an operator changes is never left out. Only a token, or an address in `purge_from`, can cause it.
        if event.metadata().target() == "tanggul::audit" {
            return true;
        }
        let now = Instant::now();
        let mut windows = self.windows.lock();
        let (started, lines) = windows.entry(event.metadata().callsite()).or_insert((now, 0));
        if now - *started >= PERIOD {
            (*started, *lines) = (now, 0);
        }
        if *lines == LINES {
            self.dropped.inc();
            return false;
        }
        *lines += 1;
        true
    }
}
