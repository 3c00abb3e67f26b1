use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

/// A host name or an IP address, and perhaps a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// Without brackets.
    pub host: String,
    pub port: Option<u16>,
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected a host and a port, such as 192.0.2.1:9443";
        if text.parse::<Ipv6Addr>().is_ok() {
            return Ok(Self { host: text.into(), port: None });
        }
        let authority: http::uri::Authority = text.parse().map_err(|_| EXPECTED)?;
        let address = Self {
            host: authority.host().trim_matches(['[', ']']).into(),
            port: authority.port_u16(),
        };
        if !address.host.is_empty() && address.to_string() == text {
            Ok(address)
        } else {
            Err(EXPECTED)
        }
    }
}

/// As in a URL.
impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(formatter, "[{}]", self.host)?
        } else {
            formatter.write_str(&self.host)?
        }
        self.port.map_or(Ok(()), |port| write!(formatter, ":{port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_host_and_a_port_and_no_more() {
        let read =
            |text: &str| text.parse::<Address>().ok().map(|address| (address.host, address.port));
        assert_eq!(read("[::1]:9443"), Some(("::1".into(), Some(9443))));
        assert_eq!(read("::1"), Some(("::1".into(), None)));
        assert_eq!(read("kanon.example"), Some(("kanon.example".into(), None)));
        for text in ["", ":9443", "https://a", "a:port", "a:99999", "user@a", "a/b"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
