//! An HTTP/1.1 server.

mod head;
mod limits;
mod parser;
mod refusal;
mod request;
mod syntax;

pub use limits::Limits;
pub use parser::{Parser, Part};
pub use refusal::Refusal;
pub use request::{OwnedRequest, Request, Version};
