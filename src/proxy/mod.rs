//! What becomes of a request. Start at `pipeline.rs`.

mod answer;
mod context;
mod log;
mod origin;
mod page;
mod pipeline;
mod referer;
mod request_id;
mod response;
mod semaphore;
mod steps;

#[cfg(feature = "fuzz")]
pub use self::{
    origin::read_response,
    response::{ResponseHead, Selection, Source},
};
pub use pipeline::Proxy;
pub use semaphore::Semaphores;
