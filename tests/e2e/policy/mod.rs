//! One node's main job: proxying, configuration, clients, limits, crawlers, bans and watching.

mod proxying;
