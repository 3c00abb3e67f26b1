//! Named formats, such as `format.dns1123Label()`, with the API server's own complaints.

use super::url::check_request_uri;
use crate::EvalError;
use crate::library::extensions::encoders::decode_base64;
use crate::library::{Call, Function, function};
use crate::val::{Instant, Opaque, Outcome, Val};

type Validate = fn(&str) -> Vec<String>;

macro_rules! formats {
    ($($name:literal => $validate:expr,)+) => {
        const FORMATS: &[(&str, Validate)] = &[$(($name, $validate),)+];

        pub(crate) const FUNCTIONS: &[Function] = &[
            $(function(concat!("format.", $name, "() kubernetes.NamedFormat"), |call| {
                call.opaque(Opaque::Format($name))
            }),)+
            function("format.named(string) optional(kubernetes.NamedFormat)", named),
            function("<kubernetes.NamedFormat>.validate(string) optional(list(string))", validate),
        ];
    };
}

formats! {
    "dns1123Label" => dns1123_label,
    "dns1123Subdomain" => dns1123_subdomain,
    "dns1035Label" => dns1035_label,
    "dns1123LabelPrefix" => |text| dns1123_label(&as_whole_name(text)),
    "dns1123SubdomainPrefix" => |text| dns1123_subdomain(&as_whole_name(text)),
    "dns1035LabelPrefix" => |text| dns1035_label(&as_whole_name(text)),
    "qualifiedName" => qualified_name,
    "labelValue" => label_value,
    "uri" => |text| check_request_uri(text).err().into_iter().collect(),
    "uuid" => |text| unless(is_uuid(text), "does not match the UUID format"),
    "byte" => |text| unless(is_base64(text), "invalid base64"),
    "date" => |text| unless(Instant::parse(&format!("{text}T00:00:00Z")).is_ok(), "invalid date"),
    "datetime" => |text| unless(Instant::parse(&text.to_uppercase()).is_ok(), "invalid datetime"),
}

fn named<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let name = call.str(0)?;
    let found = FORMATS.iter().find(|format| format.0 == name);
    call.optional(found.map(|format| call.opaque(Opaque::Format(format.0))).transpose()?)
}

fn validate<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let wanted = call.own(0)?;
    let format = FORMATS.iter().find(|format| Opaque::Format(format.0) == *wanted);
    let complaints = format.ok_or_else(EvalError::no_overload)?.1(call.str(1)?);
    if complaints.is_empty() {
        return Ok(Val::NONE);
    }
    call.some(call.collect(complaints.iter().map(|complaint| call.string(complaint)))?)
}

const DNS_LABEL: &str = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";
const NAME: &str = "([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]";
const ENDS: &str = "and must start and end with an alphanumeric character";

fn unless(is_valid: bool, complaint: &str) -> Vec<String> {
    if is_valid { Vec::new() } else { vec![complaint.into()] }
}

fn too_long(text: &str, most: usize, unit: &str) -> Vec<String> {
    unless(text.len() <= most, &format!("must be no more than {most} {unit}"))
}

fn by_pattern(rule: &str, examples: &[&str], pattern: &str) -> String {
    let examples: Vec<_> = examples.iter().map(|example| format!("'{example}', ")).collect();
    format!("{rule} (e.g. {}regex used for validation is '{pattern}')", examples.join(" or "))
}

/// Whether `text` starts and ends with an `edge`, and has only those and `inner` between.
fn is_word(text: &str, edge: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(edge)
        && text.ends_with(edge)
        && text.chars().all(|c| edge(c) || inner.contains(c))
}

fn is_dns_label(text: &str) -> bool {
    is_word(text, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-")
}

fn is_name(text: &str) -> bool {
    is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

fn is_base64(text: &str) -> bool {
    let is_padded = !text.is_empty() && text.len().is_multiple_of(4);
    is_padded && !text.contains(['\r', '\n']) && decode_base64(text).is_ok()
}

fn is_uuid(text: &str) -> bool {
    let rest = [8, 4, 4, 4, 12].into_iter().try_fold(text, |rest, length| {
        let rest = rest.strip_prefix('-').filter(|_| length != 8).unwrap_or(rest);
        let (group, rest) = rest.split_at_checked(length)?;
        group.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(rest)
    });
    rest == Some("")
}

/// A prefix may end in a dash. Kubernetes puts one letter in place of its last two bytes.
fn as_whole_name(prefix: &str) -> String {
    let stem = prefix.len().checked_sub(2).and_then(|end| prefix.get(..end));
    stem.filter(|_| prefix.ends_with('-')).map_or_else(|| prefix.into(), |stem| format!("{stem}a"))
}

pub(super) fn dns1123_label(text: &str) -> Vec<String> {
    let mut complaints = too_long(text, 63, "characters");
    if is_dns_label(text) {
        return complaints;
    }
    complaints.push(if text.split('.').all(is_dns_label) {
        "must not contain dots".into()
    } else {
        let rule =
            "a lowercase RFC 1123 label must consist of lower case alphanumeric characters or '-'";
        by_pattern(&format!("{rule}, {ENDS}"), &["my-name", "123-abc"], DNS_LABEL)
    });
    complaints
}

fn subdomain(text: &str, unit: &str) -> Vec<String> {
    let mut complaints = too_long(text, 253, unit);
    if !text.split('.').all(is_dns_label) {
        let rule = "a lowercase RFC 1123 subdomain must consist of lower case alphanumeric \
                    characters, '-' or '.'";
        let pattern = format!("{DNS_LABEL}(\\.{DNS_LABEL})*");
        complaints.push(by_pattern(&format!("{rule}, {ENDS}"), &["example.com"], &pattern));
    }
    complaints
}

pub(super) fn dns1123_subdomain(text: &str) -> Vec<String> {
    subdomain(text, "characters")
}

fn dns1035_label(text: &str) -> Vec<String> {
    let mut complaints = too_long(text, 63, "characters");
    if !is_dns_label(text) || text.starts_with(|c: char| c.is_ascii_digit()) {
        let rule = "a DNS-1035 label must consist of lower case alphanumeric characters or '-', \
                    start with an alphabetic character, and end with an alphanumeric character";
        complaints.push(by_pattern(rule, &["my-name", "abc-123"], "[a-z]([-a-z0-9]*[a-z0-9])?"));
    }
    complaints
}

fn qualified_name(text: &str) -> Vec<String> {
    const EMPTY: &str = "must be non-empty";
    let bad_name = || {
        let rule = format!("must consist of alphanumeric characters, '-', '_' or '.', {ENDS}");
        by_pattern(&rule, &["MyName", "my.name", "123-abc"], NAME)
    };
    let (of_prefix, name) = match text.split_once('/') {
        None => (Vec::new(), text),
        Some((_, name)) if name.contains('/') => {
            let prefix =
                "with an optional DNS subdomain prefix and '/' (e.g. 'example.com/MyName')";
            return vec![format!("a valid label key {} {prefix}", bad_name())];
        }
        Some(("", name)) => (vec![EMPTY.into()], name),
        Some((prefix, name)) => (subdomain(prefix, "bytes"), name),
    };
    let mut of_name = [unless(!name.is_empty(), EMPTY), too_long(name, 63, "bytes")].concat();
    of_name.extend((!is_name(name)).then(bad_name));
    let of_prefix = of_prefix.iter().map(|complaint| format!("prefix part {complaint}"));
    of_prefix.chain(of_name.iter().map(|complaint| format!("name part {complaint}"))).collect()
}

fn label_value(text: &str) -> Vec<String> {
    let mut complaints = too_long(text, 63, "bytes");
    if !text.is_empty() && !is_name(text) {
        let rule = "a valid label must be an empty string or consist of alphanumeric characters, \
                    '-', '_' or '.'";
        let examples = ["MyValue", "my_value", "12345"];
        complaints.push(by_pattern(&format!("{rule}, {ENDS}"), &examples, &format!("({NAME})?")));
    }
    complaints
}
