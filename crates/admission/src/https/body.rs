//! Reads reviews within one budget of memory, of which each namespace has a share.

use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use kanon_cluster::cost::LARGE_BODY_BYTES;
use kanon_runtime::share::{Permit, Shares};
use kanon_value::Str;
use memchr::memmem;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use crate::Received;

/// An update holds two objects, and the API server takes up to 3 MiB for each, also as protobuf.
const MAX_BYTES: usize = 16 << 20;
/// The API server names the request's namespace within this much, ahead of the objects.
const START_BYTES: usize = 4 << 10;
/// A body that has been arriving for longer gives up its part of the budget when another needs it.
const GRACE: Duration = Duration::from_secs(2);
const MAX_WAITING: usize = 512;

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the body is larger than {0} bytes")]
    TooLarge(usize),
    #[error("the body did not arrive in time")]
    Late,
    #[error("the body arrived too slowly while others waited")]
    Overtaken,
    #[error("too many large reviews are in progress")]
    Busy,
    #[error("cannot read the body: {0}")]
    Broken(#[from] hyper::Error),
}

impl BodyError {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Late | Self::Overtaken => StatusCode::REQUEST_TIMEOUT,
            Self::Busy => StatusCode::SERVICE_UNAVAILABLE,
            Self::Broken(_) => StatusCode::BAD_REQUEST,
        }
    }
}

struct Charged {
    bytes: Vec<u8>,
    _permit: Permit,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Ordinary reviews do not draw on the budget, so large ones cannot keep them out.
pub struct Bodies {
    budget: Shares,
    waiting: Shares,
    shortage: Notify,
}

impl Bodies {
    pub fn new(budget: usize) -> Self {
        Self {
            budget: Shares::new(budget, budget / 4),
            waiting: Shares::new(MAX_WAITING, MAX_WAITING / 4),
            shortage: Notify::new(),
        }
    }

    /// The bytes hold their part of the budget until they are dropped. Until there is room for a
    /// large body, all but its start is left with the sender.
    pub async fn read(&self, mut body: Incoming, deadline: Instant) -> Result<Received, BodyError> {
        let max_bytes = MAX_BYTES.min(self.budget.largest());
        let announced =
            body.size_hint().exact().map(|it| usize::try_from(it).unwrap_or(usize::MAX));
        let length = announced.unwrap_or(max_bytes);
        if length > max_bytes {
            return Err(BodyError::TooLarge(max_bytes));
        }
        let is_large = announced.is_some_and(|length| length > LARGE_BODY_BYTES);
        let free = if is_large { START_BYTES } else { LARGE_BODY_BYTES };
        let mut bytes = Vec::with_capacity(length.min(free));
        if read_beyond(&mut body, &mut bytes, free, deadline).await? == Read::Whole {
            return Ok(Received { body: bytes.into(), namespace: Str::default() });
        }
        let namespace = namespace_in(&bytes);
        let permit = timeout_at(deadline, self.draw(&namespace, length)).await;
        let _permit = permit.ok().flatten().ok_or(BodyError::Busy)?;
        bytes.reserve_exact(announced.unwrap_or_default().saturating_sub(bytes.len()));
        let overtaken = async {
            sleep(GRACE).await;
            self.shortage.notified().await;
        };
        let read = tokio::select! {
            biased;
            read = read_beyond(&mut body, &mut bytes, max_bytes, deadline) => read?,
            () = overtaken => return Err(BodyError::Overtaken),
        };
        match read {
            Read::Whole => {
                Ok(Received { body: Bytes::from_owner(Charged { bytes, _permit }), namespace })
            }
            Read::Part => Err(BodyError::TooLarge(max_bytes)),
        }
    }

    /// `None` if too many of the namespace's reviews wait already.
    async fn draw(&self, namespace: &Str, length: usize) -> Option<Permit> {
        let _waiting = self.waiting.try_take(namespace.clone(), 1)?;
        let mut permit = std::pin::pin!(self.budget.take(namespace.clone(), length));
        loop {
            tokio::select! {
                permit = &mut permit => return Some(permit),
                () = sleep(GRACE / 4) => self.shortage.notify_waiters(),
            }
        }
    }
}

#[derive(PartialEq)]
enum Read {
    Whole,
    Part,
}

/// Reads to the end, or until there are more than `enough` bytes.
async fn read_beyond(
    body: &mut Incoming,
    bytes: &mut Vec<u8>,
    enough: usize,
    deadline: Instant,
) -> Result<Read, BodyError> {
    while bytes.len() <= enough {
        match timeout_at(deadline, body.frame()).await.map_err(|_| BodyError::Late)? {
            Some(frame) => bytes.extend_from_slice(&frame?.into_data().unwrap_or_default()),
            None => return Ok(Read::Whole),
        }
    }
    Ok(Read::Part)
}

/// The namespace that the `start` of a review names. Only whose share is used depends on it.
fn namespace_in(start: &[u8]) -> Str {
    const KEY: &[u8] = br#""namespace":""#;
    let find = || {
        let head = start.get(..memmem::find(start, br#""object":"#).unwrap_or(start.len()))?;
        let rest = head.get(memmem::find(head, KEY)? + KEY.len()..)?;
        str::from_utf8(rest.get(..memchr::memchr(b'"', rest)?)?).ok()
    };
    find().unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_cannot_choose_whose_share_it_uses() {
        let of = |start: &str| namespace_in(start.as_bytes());
        assert_eq!(
            of(
                r#"{"request":{"name":"\"namespace\":\"b","namespace":"a","object":{"namespace":"c""#
            ),
            "a"
        );
        assert_eq!(of(r#"{"request":{"name":"n","object":{"namespace":"c""#), "");
    }
}
