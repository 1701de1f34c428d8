//! Several nodes and real Redis servers.
