//! An API server that gives a fixed list of answers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::thread::JoinHandle;

use crate::Client;

/// What a request's first line must contain, and the status and body to answer it with.
type Exchange = (&'static str, u16, String);

/// The thread fails if the calls are not those of `script`, in order.
pub fn scripted(script: Vec<Exchange>) -> (Client, JoinHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let client = Client::new(kube::Config::new(url.parse().unwrap())).unwrap();
    let server = std::thread::spawn(move || {
        for (expected, status, body) in script {
            let (mut stream, _) = listener.accept().unwrap();
            let mut request = BufReader::new(&stream);
            let lines = request.by_ref().lines().map(Result::unwrap);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            // Closing with a body unread would reset the connection.
            let length =
                head.iter().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
            request.read_exact(&mut vec![0; length.unwrap_or(0)]).unwrap();
            assert!(head[0].contains(expected), "{} lacks {expected}", head[0]);
            write!(stream, "HTTP/1.1 {status} X\r\nConnection: close\r\n\r\n{body}").unwrap();
        }
    });
    (client, server)
}
