mod requests;
mod spool;
