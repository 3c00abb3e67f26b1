//! `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`, as Go reads them. The HTTP library's own reading
//! knows neither `*.example.com` nor `host:port`, and would send such calls to the proxy.

use std::net::{IpAddr, SocketAddr};
use std::sync::LazyLock;

use ipnet::IpNet;
use url::{Host, Url};

/// The proxy that this process's environment names for `url`.
pub fn for_url(url: &Url) -> Option<Url> {
    static PROXIES: LazyLock<Proxies> =
        LazyLock::new(|| Proxies::read(|name| std::env::var(name).ok()));
    PROXIES.for_url(url).cloned()
}

/// Whether a connection to `url` reaches this machine.
pub fn is_loopback(url: &Url) -> bool {
    match (address_of(url), url.domain().map(|name| name.trim_end_matches('.'))) {
        (Some(address), _) => address.is_loopback() || address.is_unspecified(),
        (None, name) => name.is_some_and(|it| it == "localhost" || it.ends_with(".localhost")),
    }
}

fn address_of(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
        Host::Domain(_) => None,
    }
}

struct Proxies {
    http: Option<Url>,
    https: Option<Url>,
    exempt: Vec<(Hosts, Option<u16>)>,
}

enum Hosts {
    All,
    Network(IpNet),
    /// With or without labels in front.
    Domain(String),
    Subdomains(String),
}

impl Proxies {
    fn read(variable: impl Fn(&str) -> Option<String>) -> Self {
        let setting = |name: &str| {
            let spellings = [name.to_owned(), name.to_lowercase()];
            spellings.iter().find_map(|name| variable(name).filter(|value| !value.is_empty()))
        };
        let proxy = |name| {
            let text = setting(name).or_else(|| setting("ALL_PROXY"))?;
            Url::parse(&if text.contains("://") { text } else { format!("http://{text}") }).ok()
        };
        let exempt = setting("NO_PROXY").unwrap_or_default().to_lowercase();
        Self {
            http: proxy("HTTP_PROXY"),
            https: proxy("HTTPS_PROXY"),
            exempt: exempt.split(',').filter_map(|entry| exemption(entry.trim())).collect(),
        }
    }

    fn for_url(&self, url: &Url) -> Option<&Url> {
        let proxy = if url.scheme() == "https" { &self.https } else { &self.http };
        let is_exempt = |(hosts, port): &(Hosts, Option<u16>)| {
            (port.is_none() || *port == url.port_or_known_default()) && hosts.contain(url)
        };
        proxy.as_ref().filter(|_| !is_loopback(url) && !self.exempt.iter().any(is_exempt))
    }
}

fn exemption(entry: &str) -> Option<(Hosts, Option<u16>)> {
    if entry == "*" {
        return Some((Hosts::All, None));
    }
    if let Ok(network) = entry.parse().or_else(|_| entry.parse::<IpAddr>().map(IpNet::from)) {
        return Some((Hosts::Network(network), None));
    }
    if let Ok(socket) = entry.parse::<SocketAddr>() {
        return Some((Hosts::Network(socket.ip().into()), Some(socket.port())));
    }
    let (name, port) = match entry.split_once(':') {
        Some((name, port)) => (name, Some(port.parse().ok()?)),
        None => (entry, None),
    };
    let parent = name.strip_prefix("*.").or_else(|| name.strip_prefix('.'));
    let domain = Host::parse(parent.unwrap_or(name)).ok()?.to_string();
    Some((if parent.is_some() { Hosts::Subdomains(domain) } else { Hosts::Domain(domain) }, port))
}

impl Hosts {
    fn contain(&self, url: &Url) -> bool {
        let front = |domain| url.domain()?.strip_suffix(domain);
        match self {
            Self::All => true,
            Self::Network(network) => address_of(url).is_some_and(|it| network.contains(&it)),
            Self::Domain(domain) => {
                front(domain).is_some_and(|it| it.is_empty() || it.ends_with('.'))
            }
            Self::Subdomains(domain) => front(domain).is_some_and(|it| it.ends_with('.')),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(variables: &[(&str, &str)], url: &str) -> Option<String> {
        let variable = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.to_owned());
        Proxies::read(variable).for_url(&url.parse().unwrap()).map(Url::to_string)
    }

    #[test]
    fn each_form_of_exemption_covers_its_hosts_and_no_others() {
        for (entry, exempt, other) in [
            ("*.svc", "a.b.svc", "svc"),
            (".corp.test", "a.corp.test", "corp.test"),
            ("x, Corp.test ,", "corp.test", "acorp.test"),
            ("corp.test", "a.corp.test:8443", "corp.test.other.test"),
            ("corp.test:5000", "corp.test:5000", "corp.test"),
            ("*.corp.test:443", "a.corp.test", "a.corp.test:5000"),
            ("10.0.0.0/8", "10.9.8.7", "11.0.0.1"),
            ("10.0.0.1:5000", "10.0.0.1:5000", "10.0.0.1"),
            ("fd00::1", "[fd00::1]", "[fd00::2]"),
            ("[fd00::1]:80", "[fd00::1]:80", "[fd00::1]"),
            ("", "localhost:5000", "localhost.test"),
        ] {
            let variables = [("HTTPS_PROXY", "proxy.test:3128"), ("no_proxy", entry)];
            let found = [exempt, other].map(|host| proxy(&variables, &format!("https://{host}/")));
            assert_eq!(found, [None, Some("http://proxy.test:3128/".into())], "{entry}");
        }
    }

    #[test]
    fn each_scheme_has_its_own_proxy() {
        let variables = [("http_proxy", "https://user:word@proxy.test"), ("NO_PROXY", "*")];
        assert_eq!(
            proxy(&variables[..1], "http://a.test").unwrap(),
            "https://user:word@proxy.test/"
        );
        assert_eq!(proxy(&variables[..1], "https://a.test"), None);
        assert_eq!(proxy(&variables, "http://a.test"), None);
    }
}
