//! Every call here goes to a server that the test itself started on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use super::*;

/// Gives `answer` to each request, and reports the request's head.
struct Server {
    port: u16,
    heads: mpsc::Receiver<String>,
}

fn serve(status: &str, header: &str, body: &str) -> Server {
    let answer = format!(
        "HTTP/1.1 {status}\r\n{header}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, (sender, heads)) = (listener.local_addr().unwrap().port(), mpsc::channel());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten().take(MAX_REDIRECTS + 1) {
            let lines = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty());
            let _ = sender.send(lines.collect::<Vec<_>>().join("\n").to_lowercase());
            let _ = stream.write_all(answer.as_bytes());
        }
    });
    Server { port, heads }
}

fn ok() -> Server {
    serve("200 OK", "Server: test", "hello")
}

fn redirect_to(url: &str) -> Server {
    serve("302 Found", &format!("Location: {url}"), "")
}

impl Server {
    fn url(&self, host: &str) -> String {
        format!("http://{host}:{}/", self.port)
    }
}

fn options(blocklist: &str) -> HttpOptions {
    HttpOptions::new(Guard::new(blocklist, "").unwrap())
}

fn get(options: HttpOptions, url: String) -> Result<HttpResponse, LookupError> {
    let headers = vec![("X-Key".into(), "secret".into())];
    HttpClient::new(options).send_blocking(&HttpRequest { url, headers, ..HttpRequest::default() })
}

#[test]
fn a_blocked_server_is_not_reached_by_address_or_by_name() {
    let server = ok();
    for host in ["127.0.0.1", "localhost"] {
        assert!(
            matches!(
                get(options(DEFAULT_BLOCKLIST), server.url(host)),
                Err(LookupError::Forbidden(_))
            ),
            "{host}"
        );
    }
    assert!(server.heads.try_recv().is_err());
    assert_eq!(get(options(""), server.url("127.0.0.1")).unwrap().body, b"hello");
}

#[test]
fn a_redirect_is_checked_like_the_first_url() {
    let target = ok();
    let first = redirect_to(&target.url("localhost"));
    assert!(matches!(
        get(options("localhost"), first.url("127.0.0.1")),
        Err(LookupError::Forbidden(_))
    ));
    assert!(first.heads.try_recv().is_ok() && target.heads.try_recv().is_err());
}

#[test]
fn credentials_do_not_follow_a_redirect_to_another_origin() {
    let mut token = tempfile::NamedTempFile::new().unwrap();
    writeln!(token, "scoped").unwrap();
    let target = ok();
    let first = redirect_to(&target.url("127.0.0.1"));
    let options = HttpOptions { token_file: Some(token.path().into()), ..options("") };
    assert_eq!(get(options, first.url("127.0.0.1")).unwrap().status, 200);
    let (sent, forwarded) = (first.heads.recv().unwrap(), target.heads.recv().unwrap());
    assert!(
        sent.contains("authorization: bearer scoped") && sent.contains("x-key: secret"),
        "{sent}"
    );
    assert!(!forwarded.contains("scoped") && !forwarded.contains("secret"), "{forwarded}");
}

#[test]
fn endless_redirects_and_long_answers_are_refused() {
    let error = get(options(""), redirect_to("/").url("127.0.0.1")).unwrap_err();
    assert_eq!(error.to_string(), "stopped after 10 redirects");
    let error = get(HttpOptions { max_response_bytes: 4, ..options("") }, ok().url("127.0.0.1"))
        .unwrap_err();
    assert!(error.to_string().ends_with("response length of 4"), "{error}");
}
