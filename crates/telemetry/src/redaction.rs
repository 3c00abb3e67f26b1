//! Keeps the data of Secrets out of text that leaves the process.

use std::cmp::Reverse;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use kanon_engine::{Cause, Effect, Outcome, PolicyResult, classic};
use kanon_value::{Str, Value, go, json, message};

pub const MASK: &str = "**REDACTED**";

/// A value shorter than this is masked only where it stands alone: `1` or `on` is part of many words.
const DISTINCTIVE_LENGTH: usize = 4;

/// The values of some Secrets, in each form in which a message could quote them.
#[derive(Debug, Default)]
pub struct Redactor {
    /// Longest first, so that a value that contains another is masked whole.
    values: Vec<String>,
    /// Whether there were too many to look for, so that no text is safe.
    withholds: bool,
}

impl Redactor {
    /// Objects that are not Secrets add nothing, and cost no allocation.
    pub fn of<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut values = Vec::new();
        for secret in objects.into_iter().filter(|object| object.str_at(&["kind"]) == "Secret") {
            let texts = |key| {
                secret
                    .at(&[key])
                    .as_map()
                    .into_iter()
                    .flat_map(|map| map.values())
                    .flat_map(Value::as_str)
            };
            for encoded in texts("data") {
                values.push(encoded.to_owned());
                values.extend(
                    STANDARD
                        .decode(encoded)
                        .map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned()),
                );
            }
            values.extend(
                texts("stringData")
                    .flat_map(|plain| [STANDARD.encode(plain), plain.trim().to_owned()]),
            );
        }
        // A message may quote JSON, or JSON in a string.
        let once = escaped(values.iter());
        values.extend(escaped(once.iter().filter(|it| it.len() <= message::MAX_BYTES)));
        values.extend(once);
        values.retain(|value| !value.is_empty());
        values.sort_unstable_by(|a, b| (Reverse(a.len()), a).cmp(&(Reverse(b.len()), b)));
        values.dedup();
        Self { values, withholds: false }
    }

    /// Masks every text whole.
    pub fn of_everything() -> Self {
        Self { values: Vec::new(), withholds: true }
    }

    /// How many times a text is searched.
    pub fn searches(&self) -> usize {
        self.values.len() + usize::from(self.withholds)
    }

    /// Redacts the rules' messages and properties.
    pub fn redact_results(&self, results: &mut [PolicyResult]) {
        let rules = results.iter_mut().flat_map(|result| &mut result.rules);
        for rule in rules.filter(|_| self.searches() > 0) {
            let is_existing_violation =
                matches!(rule.cause, Cause::Classic(classic::Cause::ExistingViolation));
            if rule.outcome != Outcome::Pass && !is_existing_violation {
                let message = rule.message();
                let redacted = self.redact(message.as_str().into());
                if redacted != message {
                    rule.cause = Cause::Worded(redacted);
                }
            }
            for (_, text) in &mut rule.properties {
                *text = self.redact(std::mem::take(text));
            }
        }
    }

    /// Covers `objects`, and what `results` generate or patch.
    pub fn of_results(objects: &[&Value], results: &[PolicyResult]) -> Self {
        let effects =
            results.iter().flat_map(|result| &result.rules).flat_map(|rule| &rule.effects);
        let written = effects.flat_map(|effect| match effect {
            Effect::Generate { object, .. } => [Some(object), None],
            Effect::MutateTarget { original, patched, .. } => [Some(original), Some(patched)],
            Effect::Delete => [None, None],
        });
        Self::of(objects.iter().copied().chain(written.flatten()))
    }

    pub fn redact(&self, text: Str) -> Str {
        if self.withholds {
            return MASK.into();
        }
        let text = self.values.iter().fold(text, |text, value| {
            if text.contains(value) { mask(&text, value).into() } else { text }
        });
        // A cut may have left the start of a value, which was not found.
        let Some(longest) = self.values.first() else { return text };
        let Some((before, _)) = text.split_once(message::CUT_MARK) else { return text };
        let end = before.floor_char_boundary(before.len().saturating_sub(longest.len()));
        [before.get(..end).unwrap_or_default(), message::CUT_MARK].concat().into()
    }
}

/// Each value as it stands between the quotes of JSON, of Go's JSON and of Go's `%q`.
fn escaped<'a>(values: impl Iterator<Item = &'a String>) -> Vec<String> {
    let is_plain = |byte: u8| (b' '..=b'~').contains(&byte) && !b"\"\\&<>".contains(&byte);
    let forms = values.filter(|value| !value.bytes().all(is_plain)).flat_map(|text| {
        let value = Value::from(text.as_str());
        [json::to_string(&value), go::json(&value), go::quote(text)]
    });
    let inner = |quoted: String| Some(quoted.strip_prefix('"')?.strip_suffix('"')?.to_owned());
    let mut forms = Vec::from_iter(forms.filter_map(inner));
    forms.dedup();
    forms
}

fn mask(text: &str, value: &str) -> String {
    if value.len() >= DISTINCTIVE_LENGTH {
        return text.replace(value, MASK);
    }
    let mut masked = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once(value) {
        masked.push_str(before);
        let in_word =
            masked.ends_with(char::is_alphanumeric) || after.starts_with(char::is_alphanumeric);
        masked.push_str(if in_word { value } else { MASK });
        rest = after;
    }
    masked + rest
}

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;

    fn redacted(object: &Value, text: &str) -> Str {
        Redactor::of([object]).redact(text.into())
    }

    #[test]
    fn masks_a_value_encoded_decoded_and_escaped() {
        let secret = value!({"kind": "Secret", "data": {"a": STANDARD.encode("hun\"ter2\n")}, "stringData": {"b": "plain"}});
        assert_eq!(
            redacted(&secret, r#"aHVuInRlcjIK hun"ter2 {"a":"hun\"ter2"} plain cGxhaW4="#),
            r#"**REDACTED** **REDACTED** {"a":"**REDACTED**"} **REDACTED** **REDACTED**"#
        );
    }

    #[test]
    fn masks_a_value_however_often_and_by_whom_it_was_escaped() {
        let plain = "canary&<'\"\\\x07\u{a0}\ncanary";
        let secret = value!({"kind": "Secret", "stringData": {"a": plain}});
        let escapes: [fn(&str) -> String; 4] =
            [str::to_owned, go::quote, |it| go::json(&it.into()), |it| json::to_string(&it.into())];
        for text in escapes.iter().flat_map(|outer| escapes.map(|inner| outer(&inner(plain)))) {
            assert!(!redacted(&secret, &text).contains("canary"), "{text}");
        }
    }

    #[test]
    fn masks_a_short_value_only_where_it_stands_alone() {
        let secret = value!({"kind": "Secret", "stringData": {"flag": "on", "empty": ""}});
        assert_eq!(redacted(&secret, "validation found 'on'"), "validation found '**REDACTED**'");
    }

    #[test]
    fn drops_the_start_of_a_value_that_was_cut() {
        let long = "secret".repeat(message::MAX_BYTES);
        let secret = value!({"kind": "Secret", "stringData": {"key": long}});
        assert_eq!(
            redacted(&secret, &message::abridged(format_args!("found {long}"))),
            message::CUT_MARK
        );
    }

    #[test]
    fn leaves_the_data_of_other_kinds() {
        assert_eq!(
            redacted(&value!({"kind": "ConfigMap", "data": {"a": "visible"}}), "visible"),
            "visible"
        );
    }
}
