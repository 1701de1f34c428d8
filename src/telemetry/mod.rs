//! Metrics and logs.

mod access_log;
mod lines;
mod metrics;
mod process_log;
mod recent;
mod top_clients;

pub use access_log::{AccessLog, OpenError, Record, RequestFields};
pub use metrics::{CacheResult, CloseReason, LimitMetrics, Metrics, RouteMetrics, ShieldOutcome, each};
pub use process_log::ProcessLog;
pub use recent::{Recent, Refusal, summary};
pub use top_clients::TopClients;
