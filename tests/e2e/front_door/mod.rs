//! Connections: TLS, HTTP/2, the PROXY protocol, defences, origin pools and the life cycle.
