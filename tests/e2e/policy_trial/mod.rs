//! `tanggul explain` and `tanggul replay`.
