mod scripted;
mod server;
mod wire;
