//! Which objects a list or a watch is about.

use kanon_api::meta::{LabelSelector, LabelSelectorRequirement, SelectorOperator};
use kanon_value::{FieldPath, Value};

use crate::handler::Route;
use crate::status::Status;

pub struct Selector {
    labels: LabelSelector,
    /// Dotted paths, each with the value that it must have.
    fields: Vec<(String, String)>,
}

impl Selector {
    pub fn of(route: &Route) -> Result<Self, Status> {
        let match_expressions = terms(route.parameter("labelSelector")).map(requirement).collect();
        let labels = LabelSelector { match_expressions, ..LabelSelector::default() };
        labels
            .validate(&FieldPath::root())
            .map_err(|_| Status::new(400, "invalid label selector"))?;
        let mut fields = Vec::new();
        for term in terms(route.parameter("fieldSelector")) {
            let (path, value) =
                term.split_once('=').ok_or_else(|| Status::new(400, "invalid field selector"))?;
            fields.push((path.to_owned(), value.replace('\\', "")));
        }
        if !route.key.namespace.is_empty() {
            fields.push(("metadata.namespace".to_owned(), route.key.namespace.clone()));
        }
        Ok(Self { labels, fields })
    }

    pub fn matches(&self, object: &Value) -> bool {
        let has = |(path, value): &(String, String)| {
            object.str_at(&Vec::from_iter(path.split('.'))) == value
        };
        self.labels.matches(object.at(&["metadata", "labels"])) && self.fields.iter().all(has)
    }
}

/// Splits at the commas that are neither escaped nor in parentheses.
fn terms(text: &str) -> impl Iterator<Item = &str> {
    let mut is_in_set = false;
    let mut previous = ' ';
    let is_separator = move |letter| {
        is_in_set = letter == '(' || is_in_set && letter != ')';
        std::mem::replace(&mut previous, letter) != '\\' && letter == ',' && !is_in_set
    };
    text.split(is_separator).map(str::trim).filter(|term| !term.is_empty())
}

fn requirement(term: &str) -> LabelSelectorRequirement {
    use SelectorOperator::{DoesNotExist, Exists, In, NotIn};
    let operators = [(" notin ", NotIn), (" in ", In), ("!=", NotIn), ("==", In), ("=", In)];
    for (sign, operator) in operators {
        if let Some((key, values)) = term.split_once(sign) {
            let values = values.trim_matches(['(', ')']).split(',').map(|it| it.trim().into());
            return LabelSelectorRequirement {
                key: key.into(),
                operator,
                values: values.collect(),
            };
        }
    }
    let (key, operator) = term.strip_prefix('!').map_or((term, Exists), |key| (key, DoesNotExist));
    LabelSelectorRequirement { key: key.into(), operator, values: Vec::new() }
}
