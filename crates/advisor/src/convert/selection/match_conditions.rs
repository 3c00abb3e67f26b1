//! A list of named conditions.

use kanon_value::{Value, value};

use super::filters::is_namespace;
use crate::convert::cel::{Cel, Relation, TRUE, all, any, raw};
use crate::convert::variables::scope::{Scope, free_name};

/// Words that say nothing of what a condition is about.
const COMMON: &str = "object oldObject request variables metadata spec template has size string dyn cel \
    bind orValue value null true false in resource Get List items userInfo optional ofNonZeroValue pod type";

const TELLING: [&str; 3] = ["labels", "annotations", "roleRef"];

#[derive(Clone, Default)]
pub struct MatchConditions {
    conditions: Vec<Value>,
    /// Whether the API server may run them first, when it knows no Namespace.
    are_for_webhook: bool,
}

impl MatchConditions {
    pub fn for_webhook() -> Self {
        Self { are_for_webhook: true, ..Self::default() }
    }

    /// Adds a condition for each part of `test`: a false one outweighs an error in another.
    pub fn add(&mut self, stem: &str, test: Cel, scope: &Scope<'_>) {
        let is_guard = |part: &Cel| match part {
            Cel::Group { open, .. } => open == "has(",
            Cel::In(key, _) => matches!(**key, Cel::Primary(_)),
            _ => false,
        };
        for parts in test.in_order().conjuncts().split_inclusive(|it| !is_guard(it)) {
            let part = all(parts.iter().cloned());
            let name = subject_of(&part).map_or_else(|| stem.into(), |it| format!("{stem}-{it}"));
            self.add_whole(&name, part, scope);
        }
    }

    pub fn add_whole(&mut self, name: &str, test: Cel, scope: &Scope<'_>) {
        let mut test = scope.bind_all(test.in_order());
        if self.are_for_webhook && test.mentions("namespaceObject") {
            let is_unknown = raw("namespaceObject").compare(Relation::Equal, raw("null"));
            test = any([
                all([
                    is_unknown,
                    !raw("request.?namespace.orValue('')").equals(""),
                    !is_namespace(scope),
                ]),
                test,
            ]);
        }
        if test != TRUE {
            self.push(value!({"name": name, "expression": test.pretty()}));
        }
    }

    pub fn push(&mut self, mut condition: Value) {
        let is_free = |name: &str| self.conditions.iter().all(|it| it.str_at(&["name"]) != name);
        condition.set_at(&["name"], free_name(condition.str_at(&["name"]), "-", is_free));
        self.conditions.push(condition);
    }

    pub fn into_values(self) -> Vec<Value> {
        self.conditions
    }
}

/// The most telling word of `test`, as a part of a name.
fn subject_of(test: &Cel) -> Option<String> {
    let text = test.to_string();
    let words = text
        .split('\'')
        .step_by(2)
        .flat_map(|it| it.split(|letter: char| !letter.is_ascii_alphabetic()));
    let own =
        words.filter(|it| it.len() > 1 && !COMMON.split_whitespace().any(|common| common == *it));
    let word = own.min_by_key(|it| (!TELLING.contains(it), *it == "operation"))?;
    let letters = word.char_indices().take(30).flat_map(|(at, letter)| {
        (at > 0 && letter.is_ascii_uppercase())
            .then_some('-')
            .into_iter()
            .chain([letter.to_ascii_lowercase()])
    });
    Some(letters.collect())
}
