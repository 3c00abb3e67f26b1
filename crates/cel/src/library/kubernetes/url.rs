//! URLs, read as Go's `net/url` reads them. A browser's parser would normalise hosts, ports and
//! paths, and a policy would then judge a different URL from the one that a Go program visits.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use kanon_value::go::quote;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use crate::EvalError;
use crate::error::Fallible;
use crate::library::{Call, Function, function};
use crate::val::{Opaque, Outcome, Val};

pub(crate) const FUNCTIONS: &[Function] = &[
    function("url(string) kubernetes.URL", |call| {
        let text = call.str(0)?;
        let url =
            check_request_uri(text).and_then(|()| Url::parse(text, false)).map_err(|cause| {
                EvalError::new(format_args!(
                    "URL parse error during conversion from string: {cause}"
                ))
            })?;
        call.opaque(Opaque::Url(Box::new(url)))
    }),
    function("isURL(string) bool", |call| Ok(Val::Bool(check_request_uri(call.str(0)?).is_ok()))),
    function("<kubernetes.URL>.getScheme() string", |call| Ok(Val::String(&url(call)?.scheme))),
    function("<kubernetes.URL>.getHost() string", |call| Ok(Val::String(&url(call)?.host))),
    function("<kubernetes.URL>.getHostname() string", |call| {
        Ok(Val::String(url(call)?.split_host().0))
    }),
    function("<kubernetes.URL>.getPort() string", |call| {
        Ok(Val::String(url(call)?.split_host().1))
    }),
    function("<kubernetes.URL>.getEscapedPath() string", |call| Ok(Val::String(&url(call)?.path))),
    function("<kubernetes.URL>.getQuery() map(string, list(string))", query),
];

const ESCAPED_IN_PATH: &AsciiSet = &{
    let (mut set, mut kept) =
        (NON_ALPHANUMERIC.union(AsciiSet::EMPTY), b"-_.~$&+,/:;=@".as_slice());
    while let [byte, rest @ ..] = kept {
        (set, kept) = (set.remove(*byte), rest);
    }
    set
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Url {
    pub text: String,
    scheme: String,
    host: String,
    /// Escaped.
    path: String,
    query: String,
}

fn url<'a>(call: &Call<'_, 'a>) -> Fallible<&'a Url> {
    if let Opaque::Url(url) = call.own(0)? { Ok(url) } else { Err(EvalError::no_overload()) }
}

/// Accepts an absolute URL or an absolute path.
pub(super) fn check_request_uri(text: &str) -> Result<(), String> {
    Url::parse(text, true).map(drop)
}

impl Url {
    /// A request's URI has no fragment, and no host unless it has a scheme.
    fn parse(text: &str, is_request: bool) -> Result<Self, String> {
        let refuse = |cause: String| format!("parse {}: {cause}", quote(text));
        let (rest, fragment) = text.split_once('#').filter(|_| !is_request).unwrap_or((text, ""));
        let url = Self::parse_parts(rest, is_request).map_err(refuse)?;
        unescape(fragment).map_err(refuse)?;
        Ok(Self { text: text.into(), ..url })
    }

    fn parse_parts(text: &str, is_request: bool) -> Result<Self, String> {
        match text {
            _ if text.contains(|c: char| c.is_ascii_control()) => {
                return Err("net/url: invalid control character in URL".into());
            }
            "" => return Err("empty url".into()),
            "*" => return Ok(Self { path: text.into(), ..Self::default() }),
            _ if text.starts_with(':') => return Err("missing protocol scheme".into()),
            _ => {}
        }
        let is_scheme = |scheme: &str| {
            scheme.starts_with(|c: char| c.is_ascii_alphabetic()) && consists_of(scheme, "+-.")
        };
        let (scheme, rest) =
            text.split_once(':').filter(|it| is_scheme(it.0)).unwrap_or(("", text));
        let (mut rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut url =
            Self { scheme: scheme.to_ascii_lowercase(), query: query.into(), ..Self::default() };
        if !rest.starts_with('/') {
            return if scheme.is_empty() { Err("invalid URI for request".into()) } else { Ok(url) };
        }
        let may_have_host = !scheme.is_empty() || !(is_request || rest.starts_with("///"));
        if let Some(after) = rest.strip_prefix("//").filter(|_| may_have_host) {
            let authority = after.split('/').next().unwrap_or(after);
            url.host = parse_authority(&url.scheme, authority)?;
            rest = after.strip_prefix(authority).unwrap_or_default();
        }
        let path = unescape(rest)?;
        url.path = if consists_of(rest, "-_.~$&+,/:;=@!'()*[]%") {
            rest.into()
        } else {
            percent_encode(&path, ESCAPED_IN_PATH).to_string()
        };
        Ok(url)
    }

    fn split_host(&self) -> (&str, &str) {
        let parts = self.host.rsplit_once(':').filter(|parts| is_port(parts.1));
        let (name, port) = parts.unwrap_or((&self.host, ""));
        (name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name), port)
    }
}

/// Whether `text` has only ASCII letters, digits and these `symbols`.
fn consists_of(text: &str, symbols: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || symbols.contains(c))
}

fn is_port(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The host and port.
pub(crate) fn parse_authority(scheme: &str, authority: &str) -> Result<String, String> {
    let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    let port = if let Some(bracketed) = host.strip_prefix('[') {
        let (address, port) = bracketed.rsplit_once(']').ok_or("missing ']' in host")?;
        if address.split("%25").next().is_none_or(|address| address.parse::<Ipv6Addr>().is_err()) {
            return Err("invalid IP-literal".into());
        }
        port
    } else if host.contains('[') {
        return Err("invalid IP-literal".into());
    } else {
        // Other schemes may list several hosts, each with its port.
        let colon =
            if matches!(scheme, "http" | "https") { host.find(':') } else { host.rfind(':') };
        colon.and_then(|colon| host.get(colon..)).unwrap_or_default()
    };
    if !port.is_empty() && !port.strip_prefix(':').is_some_and(is_port) {
        return Err(format!("invalid port {} after host", quote(port)));
    }
    let is_allowed = |c: &char| {
        !c.is_ascii() || c.is_ascii_alphanumeric() || "-_.~!$&'()*+,;=:[]<>\"%".contains(*c)
    };
    if let Some(bad) = host.chars().find(|c| !is_allowed(c)) {
        return Err(format!("invalid character {} in host name", quote(&bad.to_string())));
    }
    // Only a percent sign and bytes outside ASCII may be escaped in a host.
    let mut escapes = host.split('%').skip(1).map(|after| after.get(..2).unwrap_or(after));
    if let Some(bad) = escapes.find(|digits| *digits != "25" && *digits < "80") {
        return Err(format!("invalid URL escape {}", quote(&format!("%{bad}"))));
    }
    if !consists_of(user, "-._:~!$&'()*+,;=%@") {
        return Err("net/url: invalid userinfo".into());
    }
    unescape(user)?;
    Ok(String::from_utf8_lossy(&unescape(host)?).into())
}

fn unescape(text: &str) -> Result<Vec<u8>, String> {
    for after in text.split('%').skip(1) {
        if !matches!(after.as_bytes(), [a, b, ..] if a.is_ascii_hexdigit() && b.is_ascii_hexdigit())
        {
            return Err(format!("invalid URL escape {}", quote(&format!("%{after:.2}"))));
        }
    }
    Ok(percent_decode_str(text).collect())
}

/// As in Go, a pair that is badly escaped or has a semicolon is passed over.
fn query<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let decode = |text: &str| {
        unescape(&text.replace('+', " ")).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    };
    let mut parameters = BTreeMap::<String, Vec<Val<'a>>>::new();
    for pair in url(call)?.query.split('&').filter(|pair| !pair.is_empty() && !pair.contains(';')) {
        call.charge(16)?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        if let (Ok(key), Ok(value)) = (decode(key), decode(value)) {
            parameters.entry(key).or_default().push(call.string(&value)?);
        }
    }
    let entries = parameters.into_iter().map(|(key, values)| {
        Ok((call.string(&key)?, call.list(values.len(), values.into_iter())?))
    });
    call.map(entries.collect::<Fallible<_>>()?).map(Val::Map)
}
