//! Several nodes and real Redis servers.

mod bans;
mod deployments;
mod failures;
mod formats;
mod limits;
mod rig;
mod rules;
mod state_dir;
