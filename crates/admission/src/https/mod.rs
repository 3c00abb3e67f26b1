//! The webhooks' HTTPS server. It speaks HTTP/1.1, as the API server does to a Service.

mod body;
mod callers;
mod handler;
mod listener;
pub mod paths;

pub use callers::ClientAuthentication;
pub use handler::Handler;
pub use listener::serve;
