//! The step that asks an origin: through Pingora, or for plain pass-through by the relay. Both send the
//! same `request`, make the same `attempts`, and hold the origin's head to the same rules in `response`.

mod attempts;
mod failure;
mod forward;
mod pingora;
mod relay;
mod request;
mod response;
#[cfg(test)]
mod tests;
mod upload;

pub use failure::{Failure, OTHER_VERSION};
pub use forward::Origins;
#[cfg(feature = "fuzz")]
pub use response::read as read_response;
pub use upload::receive_body;
