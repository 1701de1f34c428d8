//! The shield in virtual time.
