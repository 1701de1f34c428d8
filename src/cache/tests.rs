//! The cache without a proxy around it.
