//! What every part of the server needs to run its tasks: their supervisor, retry pauses, fair
//! shares, and how a client reaches a server. Nothing here knows Kubernetes.

pub mod backoff;
pub mod listen;
pub mod proxy;
pub mod share;
pub mod tasks;
pub mod tls;

/// More threads than this cost memory on a large node, and an API server cannot keep them busy.
const MAX_THREADS: usize = 8;

/// How many threads answer requests.
pub fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_THREADS))
}

/// An error followed by its causes, which HTTP libraries leave out of their own message.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in
        std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string)
    {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
