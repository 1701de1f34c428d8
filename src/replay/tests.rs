//! Log lines and their order.
