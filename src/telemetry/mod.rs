//! Metrics and logs.

mod access_log;
mod history;
mod labels;
mod lines;
mod metrics;
mod process_log;
mod recent;
mod rotating;
mod top;

pub use access_log::{AccessLog, OpenError, Record, RequestFields};
pub use history::{History, SERIES, Traffic};
pub use labels::{CacheResult, CloseReason, Compression, DiskRead, ShieldOutcome};
pub use metrics::{LimitMetrics, Metrics, RouteMetrics, StatusCounters, each};
pub use process_log::ProcessLog;
pub use recent::{Recent, Refusal, summary};
pub use top::{Activity, Dimension, Sample, Top};
