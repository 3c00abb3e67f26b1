//! The fake API server on a loopback port, for benchmarks that a real one would not fit.
//!
//! It stores the objects on standard input, one JSON document a line, and then prints its port.
//! `GET /writes` counts the attempts to write by verb, resource and status code.
//! It is an example because `cargo install --git` refuses a repository with a second binary.

use std::collections::BTreeMap;
use std::error::Error;

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use kanon_fake_apiserver::ApiServer;
use kanon_value::{Map, Value, json};
use kube::client::Body;
use tokio::net::TcpListener;
use tower::BoxError;

fn count_writes(server: &ApiServer) -> Value {
    let mut counts = BTreeMap::<String, usize>::new();
    for write in server.writes() {
        *counts
            .entry(format!("{:?} {} {}", write.verb, write.resource, write.code))
            .or_default() += 1;
    }
    Map::from_iter(counts).into()
}

async fn answer(server: ApiServer, request: Request<Incoming>) -> Result<Response<Body>, BoxError> {
    if request.uri().path() == "/writes" {
        return Ok(Response::new(count_writes(&server).to_string().into_bytes().into()));
    }
    let (head, body) = request.into_parts();
    let request = Request::from_parts(head, body.collect().await?.to_bytes().into());
    Ok(server.client("kanon").send(request).await?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let server = ApiServer::default();
    for line in std::io::stdin().lines() {
        server.put(json::parse(line?.as_bytes())?);
    }
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?.port());
    let mut connections = futures::stream::FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => {
                let (stream, server) = (accepted?.0, server.clone());
                stream.set_nodelay(true)?;
                let service = hyper::service::service_fn(move |it| answer(server.clone(), it));
                connections.push(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
            Some(_) = futures::StreamExt::next(&mut connections) => {}
        }
    }
}
