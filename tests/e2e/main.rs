//! End-to-end tests: the real binary, with real origins, Redis, DNS, TLS and Chromium, on loopback.

mod acme;
mod agreement;
mod cache;
mod crowds;
mod fleet;
mod front_door;
mod operator;
mod policy;
mod policy_trial;
mod releases;
mod rules;
mod shield;
mod support;
