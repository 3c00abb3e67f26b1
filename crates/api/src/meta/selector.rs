use std::collections::BTreeMap;

use kanon_value::{FieldPath, Str, Value};

use crate::FieldError;

enumerations! {
    /// How a label is tested.
    #[crd(unlisted)]
    pub enum SelectorOperator {
        In = "In",
        NotIn = "NotIn",
        Exists = "Exists",
        DoesNotExist = "DoesNotExist",
    }
}

records! {
    /// Selects objects by their labels. Every part must hold, so an empty selector selects all.
    #[derive(Hash, PartialOrd, Ord)]
    pub struct LabelSelector {
        /// Labels that must have these values.
        pub match_labels: BTreeMap<Str, Str>,
        /// Tests that must all pass.
        pub match_expressions: Vec<LabelSelectorRequirement>,
    }

    /// A test of one label.
    #[derive(Hash, PartialOrd, Ord)]
    pub struct LabelSelectorRequirement {
        /// The label's key.
        #[field(required)]
        pub key: Str,
        /// In, NotIn, Exists or DoesNotExist.
        #[field(required)]
        pub operator: SelectorOperator,
        /// The values, for In and NotIn.
        pub values: Vec<Str>,
    }
}

impl LabelSelector {
    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }

    /// Whether this selects an object whose `metadata.labels` are `labels`, which may be null.
    pub fn matches(&self, labels: &Value) -> bool {
        let label = |key: &str| labels.get(key).map(|value| value.as_str().unwrap_or_default());
        self.match_labels.iter().all(|(key, value)| label(key) == Some(value))
            && self
                .match_expressions
                .iter()
                .all(|requirement| requirement.accepts(label(&requirement.key)))
    }

    /// Values of which the label `key` needs one for this to select an object, if it lists them.
    pub fn required_values(&self, key: &str) -> Option<&[Str]> {
        let mut tests = self.match_expressions.iter();
        let listed = tests.find(|it| it.key == key && it.operator == SelectorOperator::In);
        self.match_labels.get(key).map(std::slice::from_ref).or(listed.map(|it| &*it.values))
    }

    /// Refuses what Kubernetes refuses: malformed keys and values, and values that do not suit the
    /// operator. Wildcards and variables are malformed too, so resolve them first.
    pub fn validate(&self, at: &FieldPath) -> Result<(), Vec<FieldError>> {
        let mut errors = Vec::new();
        for (key, value) in &self.match_labels {
            let causes = key_problem(key).into_iter().chain(value_problem(value));
            errors
                .extend(causes.map(|cause| {
                    FieldError::new(&at.join("matchLabels").join(key.clone()), cause)
                }));
        }
        for (index, requirement) in self.match_expressions.iter().enumerate() {
            let error = |field: &str, cause| {
                FieldError::new(&at.join("matchExpressions").join(index).join(field), cause)
            };
            errors.extend(key_problem(&requirement.key).map(|cause| error("key", cause)));
            let causes = requirement.values.iter().filter_map(|value| value_problem(value));
            errors.extend(
                requirement
                    .count_problem()
                    .into_iter()
                    .chain(causes)
                    .map(|cause| error("values", cause)),
            );
        }
        if errors.is_empty() { Ok(()) } else { Err(errors) }
    }

    /// The form that a `labelSelector` query parameter takes, sorted by key: `a=b,c in (d,e),!f`.
    /// It means the same as this selector only if [`Self::validate`] passes.
    pub fn to_query(&self) -> String {
        let labels = self.match_labels.iter().map(|(key, value)| (key, format!("{key}={value}")));
        let expressions = self
            .match_expressions
            .iter()
            .map(|requirement| (&requirement.key, requirement.to_query()));
        let mut terms: Vec<_> = labels.chain(expressions).collect();
        terms.sort_by_key(|(key, _)| *key);
        terms.into_iter().map(|(_, term)| term).collect::<Vec<_>>().join(",")
    }
}

impl LabelSelectorRequirement {
    fn accepts(&self, label: Option<&str>) -> bool {
        let listed = || label.is_some_and(|label| self.values.iter().any(|value| value == label));
        match self.operator {
            SelectorOperator::In => listed(),
            SelectorOperator::NotIn => !listed(),
            SelectorOperator::Exists => label.is_some(),
            SelectorOperator::DoesNotExist => label.is_none(),
        }
    }

    fn count_problem(&self) -> Option<String> {
        let operator = self.operator;
        match (
            matches!(operator, SelectorOperator::In | SelectorOperator::NotIn),
            self.values.is_empty(),
        ) {
            (true, true) => Some(format!("the operator {operator} needs at least one value")),
            (false, false) => Some(format!("the operator {operator} takes no values")),
            _ => None,
        }
    }

    fn to_query(&self) -> String {
        let key = &self.key;
        let mut values: Vec<&str> = self.values.iter().map(Str::as_str).collect();
        values.sort_unstable();
        match self.operator {
            SelectorOperator::In => format!("{key} in ({})", values.join(",")),
            SelectorOperator::NotIn => format!("{key} notin ({})", values.join(",")),
            SelectorOperator::Exists => key.to_string(),
            SelectorOperator::DoesNotExist => format!("!{key}"),
        }
    }
}

const NAME_RULE: &str =
    "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";

fn key_problem(key: &str) -> Option<String> {
    let valid = match key.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_name(name),
        None => is_name(key),
    };
    (!valid).then(|| {
        format!("{key:?} is not a label key: an optional DNS name and '/', then {NAME_RULE}")
    })
}

fn value_problem(value: &str) -> Option<String> {
    (!value.is_empty() && !is_name(value))
        .then(|| format!("{value:?} is not a label value: {NAME_RULE}"))
}

fn is_name(text: &str) -> bool {
    text.len() <= 63 && is_word(text, |letter| letter.is_ascii_alphanumeric(), "-_.")
}

fn is_subdomain(text: &str) -> bool {
    let is_letter = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit();
    text.len() <= 253 && text.split('.').all(|part| is_word(part, is_letter, "-"))
}

/// Letters, with `punctuation` allowed between them.
fn is_word(text: &str, is_letter: fn(char) -> bool, punctuation: &str) -> bool {
    text.starts_with(is_letter)
        && text.ends_with(is_letter)
        && text.chars().all(|letter| is_letter(letter) || punctuation.contains(letter))
}
