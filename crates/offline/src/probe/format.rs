//! The forms that a field's text may take.

use std::net::Ipv4Addr;

use kanon_value::{ImageReference, Quantity};
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Format {
    /// Whatever the field's type says.
    Any,
    Number,
    Port,
    /// These four are maps.
    Labels,
    Annotations,
    Data,
    Resources,
    Address,
    Capability,
    /// Of a ConfigMap.
    DataKey,
    Host,
    Image,
    /// Of a label or an annotation.
    Key,
    LabelValue,
    Name,
    Path,
    Quantity,
    Role,
    Sysctl,
    Text,
    Variable,
    /// A verb, a resource or a group in a role.
    Word,
}

/// Letters and digits, with any of `inner` between them.
fn is_word(text: &str, inner: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric();
    text.len() < 60
        && text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|letter| is_plain(letter) || inner.contains(letter))
}

fn is_name(text: &str) -> bool {
    is_word(text, "-") && !text.contains(|letter: char| letter.is_ascii_uppercase())
}

impl Format {
    pub fn allows(self, text: &str) -> bool {
        let is_domain = |text: &str| text.split('.').all(is_name);
        match self {
            Self::Address => text.parse::<Ipv4Addr>().is_ok_and(|it| {
                !(it.is_loopback()
                    || it.is_unspecified()
                    || it.is_link_local()
                    || it.is_multicast())
            }),
            Self::Capability => {
                is_word(text, "_") && text.chars().all(|it| it.is_ascii_uppercase() || it == '_')
            }
            Self::Host => {
                is_domain(text.strip_prefix("*.").unwrap_or(text))
                    && !Self::Address.allows(text)
                    && text.contains(char::is_alphabetic)
            }
            Self::Image => ImageReference::parse(text, "docker.io").is_ok(),
            Self::Key => match text.split_once('/') {
                Some((prefix, name)) => is_domain(prefix) && is_word(name, "-_."),
                None => is_word(text, "-_."),
            },
            Self::LabelValue => text.is_empty() || is_word(text, "-_."),
            Self::Name => is_name(text) && text.starts_with(char::is_alphabetic),
            Self::Path => text.starts_with('/') && !text.contains("..") && !text.contains(':'),
            Self::Quantity => text.parse::<Quantity>().is_ok_and(|it| it.sign() > 0),
            Self::Role => is_word(text, "-_.:"),
            Self::Sysctl => {
                text.contains('.')
                    && is_word(text, "_.")
                    && text.to_lowercase() == text
                    && text.split('.').all(|it| is_word(it, "_"))
            }
            Self::DataKey => is_word(text, "-_.") && !text.contains(".."),
            Self::Variable => is_word(text, "_"),
            Self::Word => text == "*" || text.is_empty() || is_word(text, "-./"),
            _ => true,
        }
    }

    /// Values that no policy needs to have named.
    pub fn usual(self) -> &'static [&'static str] {
        match self {
            Self::Address => &["192.0.2.1"],
            Self::Capability => &["ALL", "NET_RAW", "SYS_ADMIN"],
            Self::Host => &["app.example.com", "*.example.com"],
            Self::Image => &[
                "app",
                "app:latest",
                "app:1",
                "registry.example.com:5000/app:1",
                "app@sha256:0000000000000000000000000000000000000000000000000000000000000000",
            ],
            Self::Path => &["/", "/data", "/etc"],
            Self::Quantity => &["10m", "1", "128Mi", "1Gi", "100Gi"],
            Self::Sysctl => &["kernel.msgmax"],
            Self::Word => &["*", "get", "pods", ""],
            Self::Text | Self::LabelValue => &["app", "other", "true", "false", "1", "9000h", ""],
            _ => &["app", "other"],
        }
    }
}
