//! Accepts connections, within limits that no client can use up for the others.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use kanon_runtime::tasks::spawn_isolated;
use rustc_hash::FxHashMap;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, Id};
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::Handler;

const MAX_CONNECTIONS: usize = 1024;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Also the wait for a request's head. The API server closes idle connections after 90 seconds, and
/// would lose a request that it sent just as this side closed one.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_HEAD_BYTES: usize = 32 << 10;
/// The longest that the API server waits for an answer.
const LAST_ANSWERS: Duration = Duration::from_secs(30);

/// Who is on a connection and what it is doing, also for choosing one to close.
pub(super) struct Caller {
    server_started: Instant,
    /// Whether it has shown the certificate that is asked for, if any is.
    is_admitted: AtomicBool,
    /// In milliseconds since the server started; zero before the first review on a registered path.
    last_request: AtomicU64,
    /// Whether it is the client that waits for the server.
    awaits_answer: AtomicBool,
}

impl Caller {
    fn new(server_started: Instant) -> Self {
        let (is_admitted, last_request, awaits_answer) = Default::default();
        Self { server_started, is_admitted, last_request, awaits_answer }
    }

    pub(super) fn is_admitted(&self) -> bool {
        self.is_admitted.load(Ordering::Relaxed)
    }

    pub(super) fn note_review(&self) {
        let now = self.server_started.elapsed().as_millis() as u64 + 1;
        self.last_request.store(now, Ordering::Relaxed);
    }

    pub(super) fn await_answer(&self) {
        self.awaits_answer.store(true, Ordering::Relaxed);
    }
}

struct Open {
    task: AbortHandle,
    accepted: Instant,
    caller: Arc<Caller>,
}

/// Serves until `stop`, and then until the requests in progress are answered.
pub async fn serve(
    listener: TcpListener,
    tls: TlsAcceptor,
    handler: Arc<Handler>,
    stop: CancellationToken,
) {
    let mut tasks = FuturesUnordered::new();
    let mut open = FxHashMap::<Id, Open>::default();
    let started = Instant::now();
    loop {
        tokio::select! {
            () = stop.cancelled() => break,
            Some(ended) = tasks.next() => drop(open.remove(&ended)),
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => {
                    if open.len() >= MAX_CONNECTIONS {
                        close_idlest(&mut open);
                    }
                    let caller = Arc::new(Caller::new(started));
                    let connection = Connection { handler: handler.clone(), caller: caller.clone() };
                    let task = spawn_isolated(connection.serve(stream, tls.clone(), stop.clone()));
                    let id = task.id();
                    open.insert(id, Open { task: task.abort_handle(), accepted: Instant::now(), caller });
                    tasks.push(task.map(move |_| id));
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    if error.kind() != io::ErrorKind::ConnectionAborted {
                        close_idlest(&mut open);
                        tokio::time::sleep(Duration::from_millis(10)).await;
                    }
                }
            },
        }
    }
    drop(listener);
    let _ = timeout(LAST_ANSWERS, tasks.count()).await;
    open.values().for_each(|connection| connection.task.abort());
}

/// Connections that never sent a review go first, but not while they are few: each newcomer would
/// close the one before it. Those that wait for an answer go last.
fn close_idlest(open: &mut FxHashMap<Id, Open>) {
    let last_request = |it: &Open| it.caller.last_request.load(Ordering::Relaxed);
    let spares_new = open.values().filter(|it| last_request(it) == 0).count() < open.len() / 4;
    let idlest = open.iter().min_by_key(|(_, it)| {
        let is_spared = spares_new && last_request(it) == 0;
        (is_spared, it.caller.awaits_answer.load(Ordering::Relaxed), last_request(it), it.accepted)
    });
    if let Some(connection) = idlest.map(|(id, _)| *id).and_then(|id| open.remove(&id)) {
        connection.task.abort();
    }
}

struct Connection {
    handler: Arc<Handler>,
    caller: Arc<Caller>,
}

impl Connection {
    async fn serve(self, stream: TcpStream, tls: TlsAcceptor, stop: CancellationToken) {
        let _ = stream.set_nodelay(true);
        let stream = match timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await {
            Ok(Ok(stream)) => stream,
            Ok(Err(error)) => return tracing::debug!(%error, "TLS handshake failed"),
            Err(_) => return,
        };
        let Self { handler, caller } = &self;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let is_admitted = handler.authentication.as_ref().is_none_or(|it| it.admits(certificate));
        caller.is_admitted.store(is_admitted, Ordering::Relaxed);
        let service = service_fn(|request| async move {
            let response = handler.respond(request, caller).await;
            caller.awaits_answer.store(false, Ordering::Relaxed);
            Ok::<_, Infallible>(response)
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        let mut connection = std::pin::pin!(connection);
        let result = tokio::select! {
            result = &mut connection => result,
            () = stop.cancelled() => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        if let Err(error) = result {
            tracing::debug!(%error, "connection ended");
        }
    }
}
