//! Clients, routes, limits, crawlers and bans on one node.
