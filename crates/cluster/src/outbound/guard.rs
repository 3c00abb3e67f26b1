//! Which URLs and addresses a policy may reach.

use std::net::IpAddr;

use ipnet::IpNet;
use kanon_engine::LookupError;
use url::{Host, Url};

/// Loopback, and where clouds hand out credentials: the link-local ranges, and the metadata services
/// of AWS, Google and Oracle over IPv6, of Alibaba, of Azure's host, and of Oracle's older cloud.
pub const DEFAULT_BLOCKLIST: &str = "169.254.0.0/16,fe80::/10,fd00:ec2::/32,fd20:ce::254,fd00:c1::a9fe:a9fe,\
    100.100.100.200,168.63.129.16,192.0.0.192,metadata.google.internal,127.0.0.0/8,::1/128";

const NAT64: [u16; 6] = [0x64, 0xff9b, 0, 0, 0, 0];

#[derive(Debug, thiserror::Error)]
pub enum GuardError {
    #[error("{0:?} in the HTTP block list is not a valid CIDR range")]
    Range(String),
    #[error(
        "{0:?} in the HTTP allow list is not a URL with a scheme and a host, such as https://api.example.com"
    )]
    Prefix(String),
}

#[derive(Clone, Debug, Default)]
pub struct Guard {
    blocked_ranges: Vec<IpNet>,
    blocked_hosts: Vec<String>,
    allowed: Vec<Url>,
}

impl Guard {
    /// Both are comma-separated. The block list holds addresses, CIDR ranges and host names. The allow
    /// list holds URL prefixes, and allows all that is not blocked when it is empty.
    pub fn new(blocklist: &str, allowlist: &str) -> Result<Self, GuardError> {
        let entries =
            |list| str::split(list, ',').map(str::trim).filter(|entry: &&str| !entry.is_empty());
        let mut guard = Self::default();
        for entry in entries(blocklist) {
            match entry.parse::<IpAddr>() {
                Ok(address) => guard.blocked_ranges.push(address.to_canonical().into()),
                Err(_) if entry.contains('/') => {
                    guard
                        .blocked_ranges
                        .push(entry.parse().map_err(|_| GuardError::Range(entry.into()))?);
                }
                Err(_) => guard.blocked_hosts.push(entry.trim_end_matches('.').to_lowercase()),
            }
        }
        for entry in entries(allowlist) {
            let prefix = Url::parse(entry).ok().filter(Url::has_host);
            guard.allowed.push(prefix.ok_or_else(|| GuardError::Prefix(entry.into()))?);
        }
        Ok(guard)
    }

    /// Checks all that can be known without resolving the host.
    pub(super) fn check_url(&self, url: &Url) -> Result<(), LookupError> {
        let refused =
            |cause: String| Err(LookupError::Forbidden(format!("URL {:?} {cause}", shown(url))));
        if !matches!(url.scheme(), "http" | "https") {
            return refused("is not permitted: the scheme must be http or https".into());
        }
        if !self.allowed.is_empty() && !self.allowed.iter().any(|prefix| is_under(url, prefix)) {
            return refused("is not permitted: no matching allowlist entry".into());
        }
        match url.host() {
            Some(Host::Ipv4(address)) => self.check_address(address.into()),
            Some(Host::Ipv6(address)) => self.check_address(address.into()),
            _ if self.blocked_hosts.iter().any(|blocked| blocked == host(url)) => {
                refused(format!("is blocked: hostname {:?} is on the blocklist", host(url)))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn check_address(&self, address: IpAddr) -> Result<(), LookupError> {
        // An IPv4 address may be written as IPv6, and connecting to "any" address reaches loopback.
        let reached = match address.to_canonical() {
            IpAddr::V4(any) if any.is_unspecified() => std::net::Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(any) if any.is_unspecified() => std::net::Ipv6Addr::LOCALHOST.into(),
            // A NAT64 gateway passes these on to the IPv4 address in their last bytes.
            IpAddr::V6(translated) if translated.segments().starts_with(&NAT64) => {
                std::net::Ipv4Addr::from_bits(translated.to_bits() as u32).into()
            }
            other => other,
        };
        match self
            .blocked_ranges
            .iter()
            .find(|range| range.contains(&address) || range.contains(&reached))
        {
            Some(range) => Err(LookupError::Forbidden(format!(
                "connection blocked: IP {address} falls in blocked range {range}"
            ))),
            None => Ok(()),
        }
    }
}

fn host(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_end_matches('.')
}

/// Without the credentials and the query, which may hold secrets.
fn shown(url: &Url) -> String {
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    format!("{}://{}{port}{}", url.scheme(), url.host_str().unwrap_or_default(), url.path())
}

fn is_under(url: &Url, prefix: &Url) -> bool {
    let directory = prefix.path().trim_end_matches('/');
    // A server that decodes before it routes would take `..%2f` out of the directory.
    let climbs = |rest: &str| {
        let decoded = percent_encoding::percent_decode_str(rest).decode_utf8_lossy();
        !directory.is_empty() && decoded.split(['/', '\\']).any(|segment| segment == "..")
    };
    (url.scheme(), host(url), url.port_or_known_default())
        == (prefix.scheme(), host(prefix), prefix.port_or_known_default())
        && url
            .path()
            .strip_prefix(directory)
            .is_some_and(|rest| (rest.is_empty() || rest.starts_with('/')) && !climbs(rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn permits(guard: &Guard, url: &str) -> bool {
        guard.check_url(&Url::parse(url).unwrap()).is_ok()
    }

    #[test]
    fn a_blocked_address_is_blocked_however_it_is_written() {
        let guard = Guard::new(DEFAULT_BLOCKLIST, "").unwrap();
        for host in [
            "127.0.0.1",
            "127.1",
            "2130706433",
            "0x7f.0.0.1",
            "0.0.0.0",
            "[::1]",
            "[::]",
            "[::ffff:127.0.0.1]",
            "169.254.169.254",
            "[::ffff:a9fe:a9fe]",
            "[64:ff9b::a9fe:a9fe]",
            "169.254.170.23",
            "[fd00:ec2::254]",
            "[fd00:ec2::23]",
            "100.100.100.200",
            "METADATA.google.internal.",
            "example.com@127.0.0.1",
        ] {
            assert!(!permits(&guard, &format!("http://{host}/")), "{host}");
        }
        assert!(
            permits(&guard, "http://192.0.2.1/") && permits(&guard, "https://service.example/")
        );
        assert!(!permits(&guard, "file:///tmp/x"));
    }

    #[test]
    fn the_allow_list_compares_whole_segments() {
        let guard = Guard::new("", "https://api.example/v1").unwrap();
        for url in ["https://api.example/v1", "https://API.example.:443/v1/x?y"] {
            assert!(permits(&guard, url), "{url}");
        }
        for url in [
            "https://api.example/v10",
            "http://api.example/v1",
            "https://api.example:8443/v1",
            "https://api.example.other.example/v1",
            "https://api.example/v1/../v2",
            "https://api.example/v1/..%2fv2",
        ] {
            assert!(!permits(&guard, url), "{url}");
        }
    }

    #[test]
    fn a_bad_entry_is_refused() {
        assert!(matches!(Guard::new("10.0.0.0/99", ""), Err(GuardError::Range(_))));
        assert!(matches!(Guard::new("", "api.example"), Err(GuardError::Prefix(_))));
    }
}
