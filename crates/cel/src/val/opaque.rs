//! The values of the libraries' own types.

use std::fmt;
use std::net::IpAddr;

use kanon_value::{Quantity, Str};

use crate::library::{Cidr, Image, Url};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Opaque {
    Quantity(Quantity),
    Ip(IpAddr),
    Cidr(Cidr),
    Url(Box<Url>),
    /// Without its build metadata, which no function reads or compares.
    Semver(semver::Version),
    Format(&'static str),
    Image(Box<Image>),
    /// `http`, with the certificates that it trusts.
    HttpClient(Option<Str>),
    /// A receiver that holds nothing, such as `resource`, by the name of its type.
    Handle(&'static str),
}

impl Opaque {
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Quantity(_) => "kubernetes.Quantity",
            Self::Ip(_) => "net.IP",
            Self::Cidr(_) => "net.CIDR",
            Self::Url(_) => "kubernetes.URL",
            Self::Semver(_) => "kubernetes.Semver",
            Self::Format(_) => "kubernetes.NamedFormat",
            Self::Image(_) => "kyverno.image",
            Self::HttpClient(_) => "http.Context",
            Self::Handle(name) => name,
        }
    }

    /// About how many bytes of text it holds.
    pub fn size(&self) -> usize {
        match self {
            Self::Url(url) => url.text.len() * 2,
            Self::Semver(version) => version.pre.len(),
            Self::Image(image) => image.text.len() * 2,
            Self::HttpClient(Some(certificates)) => certificates.len(),
            _ => 0,
        }
    }
}

/// The call that would make it.
impl fmt::Display for Opaque {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (function, argument): (&str, &dyn fmt::Display) = match self {
            Self::Quantity(quantity) => ("quantity", quantity),
            Self::Ip(address) => ("ip", address),
            Self::Cidr(cidr) => ("cidr", cidr),
            Self::Url(url) => ("url", &url.text),
            Self::Semver(version) => ("semver", version),
            Self::Image(image) => ("image", &image.text),
            Self::Format(name) => return write!(out, "format.{name}()"),
            Self::HttpClient(_) | Self::Handle(_) => return out.write_str(self.type_name()),
        };
        write!(out, "{function}({})", kanon_value::go::quote(&argument.to_string()))
    }
}
