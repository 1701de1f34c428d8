//! The admin API, its commands, the dashboard and the shipped monitoring.
