//! A cloud's metadata server, which exists only on that cloud's machines.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kanon_api::trust::Failure;

use crate::http::{Request, Response, Route, SendError, Transport};
use crate::{Result, deadline};

/// It calls a remote service when it has no token. A public image needs none, so the wait ends.
const TIMEOUT: Duration = Duration::from_secs(10);

pub struct MetadataServer {
    /// Whether a setting names it, or it has answered before.
    is_known: AtomicBool,
}

impl MetadataServer {
    pub fn new(is_known: bool) -> Self {
        Self { is_known: is_known.into() }
    }

    /// If no server was ever there, this machine has no such identity. Otherwise it is an outage.
    pub async fn ask(&self, transport: &dyn Transport, request: Request) -> Result<Response> {
        let request = Request { route: Route::Metadata, ..request };
        match deadline::briefly(TIMEOUT, request.send(transport)).await {
            Some(Ok(response)) => {
                self.is_known.store(true, Ordering::Relaxed);
                Ok(response)
            }
            Some(Err(SendError::Unreachable(cause))) if !self.is_known.load(Ordering::Relaxed) => {
                Err(Failure::Refused(cause))
            }
            Some(Err(error)) => Err(error.into()),
            None => Err(Failure::Unavailable(format!("{}: no answer in time", request.describe()))),
        }
    }
}
