//! Several nodes and real Redis servers.

mod bans;
mod clock;
mod cluster;
mod deployments;
mod failures;
mod formats;
mod limits;
mod members;
mod orders;
mod purges;
mod rig;
mod rules;
mod state_dir;
