//! Metrics and logs.

mod access_log;
mod lines;
mod metrics;
mod process_log;

pub use access_log::{AccessLog, Asked, Record};
pub use metrics::{CacheResult, Closed, LimitMetrics, Metrics, RouteMetrics, ShieldOutcome};
pub use process_log::ProcessLog;
