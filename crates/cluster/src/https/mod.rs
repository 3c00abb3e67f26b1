//! The webhooks' HTTPS server. It speaks HTTP/1.1, as the API server does to a Service.

mod body;
mod handler;
mod listener;

pub use handler::Handler;
pub use listener::{bind, serve};
