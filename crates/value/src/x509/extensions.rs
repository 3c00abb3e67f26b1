//! The fields that come from X.509 extensions.

use std::net::IpAddr;

use x509_parser::asn1_rs::{FromDer, Oid};
use x509_parser::extensions::{
    DistributionPointName, GeneralName, GeneralSubtree, ParsedExtension, X509Extension,
};

use super::{arcs, bytes, list, object};
use crate::Value;

type Fields = Vec<(&'static str, Value)>;

/// Extended key usages, in the order of Go's constants.
const KEY_USAGES: [&str; 14] = [
    "2.5.29.37.0",
    "1.3.6.1.5.5.7.3.1",
    "1.3.6.1.5.5.7.3.2",
    "1.3.6.1.5.5.7.3.3",
    "1.3.6.1.5.5.7.3.4",
    "1.3.6.1.5.5.7.3.5",
    "1.3.6.1.5.5.7.3.6",
    "1.3.6.1.5.5.7.3.7",
    "1.3.6.1.5.5.7.3.8",
    "1.3.6.1.5.5.7.3.9",
    "1.3.6.1.4.1.311.10.3.3",
    "2.16.840.1.113730.4.1",
    "1.3.6.1.4.1.311.2.1.22",
    "1.3.6.1.4.1.311.61.1.1",
];
const NULL_UNLESS_SET: &str = "AuthorityKeyId CRLDistributionPoints ExcludedDNSDomains \
    ExcludedEmailAddresses ExcludedIPRanges ExcludedURIDomains ExtKeyUsage IssuingCertificateURL \
    OCSPServer PermittedDNSDomains PermittedEmailAddresses PermittedIPRanges PermittedURIDomains \
    Policies PolicyIdentifiers PolicyMappings SubjectKeyId UnknownExtKeyUsage";
const FALSE_UNLESS_SET: &str = "BasicConstraintsValid InhibitAnyPolicyZero \
    InhibitPolicyMappingZero IsCA MaxPathLenZero PermittedDNSDomainsCritical \
    RequireExplicitPolicyZero";
const ZERO_UNLESS_SET: &str =
    "InhibitAnyPolicy InhibitPolicyMapping KeyUsage MaxPathLen RequireExplicitPolicy";

/// What certificates and signing requests both have.
pub(super) fn shared_fields(extensions: &[X509Extension<'_>]) -> Fields {
    let names = extensions.iter().flat_map(|extension| match extension.parsed_extension() {
        ParsedExtension::SubjectAlternativeName(names) => names.general_names.as_slice(),
        _ => &[],
    });
    let described = extensions.iter().map(|it| {
        object([
            ("Id", arcs(&it.oid)),
            ("Critical", it.critical.into()),
            ("Value", bytes(it.value)),
        ])
    });
    let keys = ["DNSNames", "EmailAddresses", "IPAddresses", "URIs"];
    let mut fields = by_kind(keys, names, address, url);
    fields.extend([("Extensions", list(described)), ("ExtraExtensions", Value::Null)]);
    fields
}

/// A later entry overrides an earlier one with its key.
pub(super) fn certificate_fields(extensions: &[X509Extension<'_>]) -> Fields {
    let mut fields = shared_fields(extensions);
    for (keys, unset) in [
        (NULL_UNLESS_SET, Value::Null),
        (FALSE_UNLESS_SET, false.into()),
        (ZERO_UNLESS_SET, 0.into()),
    ] {
        fields.extend(keys.split(' ').map(|key| (key, unset.clone())));
    }
    let mut unhandled = Vec::new();
    for extension in extensions {
        match describe(extension) {
            Some(described) => fields.extend(described),
            None if extension.critical => unhandled.push(arcs(&extension.oid)),
            None => {}
        }
    }
    fields.push(("UnhandledCriticalExtensions", list(unhandled)));
    fields
}

fn describe(extension: &X509Extension<'_>) -> Option<Fields> {
    Some(match extension.parsed_extension() {
        ParsedExtension::SubjectAlternativeName(_) => Vec::new(),
        ParsedExtension::KeyUsage(usage) => vec![("KeyUsage", i64::from(usage.flags).into())],
        ParsedExtension::BasicConstraints(constraints) => vec![
            ("BasicConstraintsValid", true.into()),
            ("IsCA", constraints.ca.into()),
            ("MaxPathLen", constraints.path_len_constraint.map_or(-1, i64::from).into()),
            ("MaxPathLenZero", (constraints.path_len_constraint == Some(0)).into()),
        ],
        ParsedExtension::SubjectKeyIdentifier(id) => vec![("SubjectKeyId", bytes(id.0))],
        ParsedExtension::AuthorityKeyIdentifier(authority) => {
            vec![("AuthorityKeyId", authority.key_identifier.as_ref().map(|id| bytes(id.0)).into())]
        }
        ParsedExtension::ExtendedKeyUsage(_) => {
            let (_, usages) = Vec::<Oid<'_>>::from_der(extension.value).ok()?;
            let number = |oid: &Oid<'_>| KEY_USAGES.iter().position(|it| *it == oid.to_id_string());
            let unknown = usages.iter().filter(|oid| number(oid).is_none());
            vec![
                ("ExtKeyUsage", list(usages.iter().filter_map(number).map(Value::from))),
                ("UnknownExtKeyUsage", list(unknown.map(arcs))),
            ]
        }
        ParsedExtension::AuthorityInfoAccess(access) => {
            let locations = |method: &str| {
                let found = access.iter().filter(|it| it.access_method.to_id_string() == method);
                list(found.filter_map(|it| uri(&it.access_location)))
            };
            vec![
                ("OCSPServer", locations("1.3.6.1.5.5.7.48.1")),
                ("IssuingCertificateURL", locations("1.3.6.1.5.5.7.48.2")),
            ]
        }
        ParsedExtension::CRLDistributionPoints(points) => {
            let names = points.iter().flat_map(|point| match &point.distribution_point {
                Some(DistributionPointName::FullName(names)) => names.as_slice(),
                _ => &[],
            });
            vec![("CRLDistributionPoints", list(names.filter_map(uri)))]
        }
        ParsedExtension::CertificatePolicies(policies) => vec![
            ("PolicyIdentifiers", list(policies.iter().map(|it| arcs(&it.policy_id)))),
            ("Policies", list(policies.iter().map(|it| it.policy_id.to_id_string().into()))),
        ],
        ParsedExtension::PolicyMappings(mappings) => {
            let mappings = mappings.mappings.iter().map(|it| {
                object([
                    ("IssuerDomainPolicy", it.issuer_domain_policy.to_id_string().into()),
                    ("SubjectDomainPolicy", it.subject_domain_policy.to_id_string().into()),
                ])
            });
            vec![("PolicyMappings", list(mappings))]
        }
        ParsedExtension::PolicyConstraints(it) => [
            count("RequireExplicitPolicy", "RequireExplicitPolicyZero", it.require_explicit_policy),
            count("InhibitPolicyMapping", "InhibitPolicyMappingZero", it.inhibit_policy_mapping),
        ]
        .concat(),
        ParsedExtension::InhibitAnyPolicy(it) => {
            count("InhibitAnyPolicy", "InhibitAnyPolicyZero", Some(it.skip_certs))
        }
        ParsedExtension::NameConstraints(it) => {
            let permitted = [
                "PermittedDNSDomains",
                "PermittedEmailAddresses",
                "PermittedIPRanges",
                "PermittedURIDomains",
            ];
            let excluded = [
                "ExcludedDNSDomains",
                "ExcludedEmailAddresses",
                "ExcludedIPRanges",
                "ExcludedURIDomains",
            ];
            [
                vec![("PermittedDNSDomainsCritical", extension.critical.into())],
                subtrees(permitted, it.permitted_subtrees.as_deref().unwrap_or_default()),
                subtrees(excluded, it.excluded_subtrees.as_deref().unwrap_or_default()),
            ]
            .concat()
        }
        _ => return None,
    })
}

fn count(key: &'static str, zero_key: &'static str, count: Option<u32>) -> Fields {
    vec![(key, count.map_or(0, i64::from).into()), (zero_key, (count == Some(0)).into())]
}

fn subtrees(keys: [&'static str; 4], subtrees: &[GeneralSubtree<'_>]) -> Fields {
    let range = |data: &[u8]| {
        let (network, mask) = data.split_at(data.len() / 2);
        object([("IP", address(network)), ("Mask", bytes(mask))])
    };
    by_kind(keys, subtrees.iter().map(|subtree| &subtree.base), range, |text| text.into())
}

/// Sorts names under `keys`: DNS names, email addresses, IP addresses, URIs.
fn by_kind<'n>(
    keys: [&'static str; 4],
    names: impl Iterator<Item = &'n GeneralName<'n>>,
    describe_address: fn(&[u8]) -> Value,
    describe_uri: fn(&str) -> Value,
) -> Fields {
    let [mut hosts, mut emails, mut addresses, mut uris] = [const { Vec::<Value>::new() }; 4];
    for name in names {
        match *name {
            GeneralName::DNSName(host) => hosts.push(host.into()),
            GeneralName::RFC822Name(email) => emails.push(email.into()),
            GeneralName::IPAddress(data) => addresses.push(describe_address(data)),
            GeneralName::URI(text) => uris.push(describe_uri(text)),
            _ => {}
        }
    }
    keys.into_iter().zip([hosts, emails, addresses, uris].map(list)).collect()
}

fn uri(name: &GeneralName<'_>) -> Option<Value> {
    if let GeneralName::URI(text) = *name { Some(text.into()) } else { None }
}

fn address(data: &[u8]) -> Value {
    let address = <[u8; 4]>::try_from(data).map(IpAddr::from);
    let address = address.or_else(|_| <[u8; 16]>::try_from(data).map(IpAddr::from));
    address.ok().map(|address| address.to_canonical().to_string()).into()
}

/// Go's `url.URL`, except that escapes stay as they are written.
fn url(text: &str) -> Value {
    let (text, fragment) = text.split_once('#').unwrap_or((text, ""));
    let (located, query) = text.split_once('?').unwrap_or((text, ""));
    let (scheme, rest) = located.split_once(':').unwrap_or(("", located));
    let (host, path, opaque) = match rest.strip_prefix("//") {
        Some(rest) => {
            let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            (authority.rsplit('@').next().unwrap_or(authority), path, "")
        }
        None if rest.starts_with('/') || scheme.is_empty() => ("", rest, ""),
        None => ("", "", rest),
    };
    object([
        ("Scheme", scheme.to_ascii_lowercase().into()),
        ("Opaque", opaque.into()),
        ("User", Value::Null),
        ("Host", host.into()),
        ("Path", path.into()),
        ("RawPath", "".into()),
        ("OmitHost", (!scheme.is_empty() && rest == path && !path.is_empty()).into()),
        ("ForceQuery", (query.is_empty() && text.ends_with('?')).into()),
        ("RawQuery", query.into()),
        ("Fragment", fragment.into()),
        ("RawFragment", "".into()),
    ])
}
