//! Finds what the templates, queries and patterns of a classic policy read.

use kanon_api::classic as api;
use kanon_jmespath::{Effect, Expression, Node};
use kanon_value::{Budget, FieldPath, Value};

use super::pattern::Anchor;
use super::variables::{MAX_ROUNDS, Query, Template};
use super::{Compiler, has_markup};
use crate::reads::{holds_template, overlap};
use crate::{KindSelector, Reads};

/// Stands for the value of a variable, so that the text around it can be parsed.
const UNKNOWN: &str = "__unknown__";

/// What a JMESPath expression is applied to.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum QueryInput {
    Variables,
    /// The answer to a lookup, or another value whose origin is noted already.
    Value,
}

impl Reads {
    /// For an expression that is only known when the request comes.
    fn note_any_expression(&mut self) {
        self.note_request(|_| true);
        self.lookups = true;
        self.clock = true;
        self.random = true;
    }

    fn note_expression(&mut self, expression: &Expression, input: QueryInput) {
        self.clock |= expression.uses(Effect::Clock);
        self.random |= expression.uses(Effect::Random);
        self.lookups |= expression.uses(Effect::NameResolution);
        let mut is_computed = false;
        expression.ast().walk(&mut |node| {
            is_computed |= matches!(node, Node::Call(call) if call.name.contains(UNKNOWN));
        });
        for path in expression.field_paths() {
            let known = known_part(path.iter().map(|key| key.as_str()));
            is_computed |= known.is_empty() && !path.is_empty();
            if input == QueryInput::Variables {
                self.note_request(|field| overlap(&known, &[&["request"], field].concat()));
                self.spec |= overlap(&known, &["images"]);
                self.pod_template |= matches!(known.as_slice(),
                    ["request", "object" | "oldObject", "spec", field, ..] if holds_template(field));
                self.user |= overlap(&known, &["serviceAccountName"])
                    || overlap(&known, &["serviceAccountNamespace"]);
            }
        }
        if is_computed {
            self.note_any_expression();
        }
    }

    pub(super) fn note_query(&mut self, query: &Query, input: QueryInput) {
        match query.expression() {
            Ok(expression) => self.note_expression(expression, input),
            Err(_) if query.source().contains(UNKNOWN) => self.note_any_expression(),
            // It fails before it reads anything.
            Err(_) => {}
        }
    }

    /// Substitution goes from the innermost variables outward, and so does this.
    fn note_template(&mut self, template: &Template, round: usize, budget: &Budget<'_>) {
        template.for_each_text(&mut FieldPath::root(), &mut |_, text| {
            for query in text.queries() {
                if query.source() == "@" {
                    // `{{@}}` is the field of the object at the template's own position.
                    self.note_object_field(&[]);
                } else {
                    self.note_query(query, QueryInput::Variables);
                }
            }
            if round < MAX_ROUNDS && text.has_outer_variables() {
                let _scope = budget.scope();
                let outer = Template::compile_substituted(&with_unknowns(text).into(), budget);
                self.note_template(&outer, round + 1, budget);
            }
        });
    }
}

/// The keys before the first that a variable gives.
fn known_part<'k>(keys: impl Iterator<Item = &'k str>) -> Vec<&'k str> {
    keys.take_while(|key| !key.contains(UNKNOWN)).collect()
}

/// A text with a name for each of its variables, or a number where JMESPath takes no name.
fn with_unknowns(text: &Template) -> String {
    text.filled_with(|before| if before.ends_with(['[', '`']) { "0" } else { UNKNOWN })
        .unwrap_or_else(|| UNKNOWN.to_owned())
}

impl Compiler {
    pub fn note_template(&mut self, template: &Template) {
        self.reads.note_template(template, 0, &self.budget);
    }

    /// For a value whose variables are parsed only when they are needed.
    pub fn note_variables_in(&mut self, source: &Value) {
        let _scope = self.budget.scope();
        let template = Template::compile_substituted(source, &self.budget);
        self.reads.note_template(&template, 0, &self.budget);
    }

    /// For a JMESPath expression that has variables in it.
    pub(super) fn note_computed_query(&mut self, text: &Template, input: QueryInput) {
        let _scope = self.budget.scope();
        self.reads.note_query(&Query::new(&with_unknowns(text), &self.budget), input);
    }

    /// For a pattern or a strategic merge patch, which has the shape of the object.
    pub(super) fn note_overlay(&mut self, overlay: &Value) {
        fn note<'v>(reads: &mut Reads, overlay: &'v Value, parent: &[&'v str]) {
            let Some(fields) = overlay.as_map() else { return reads.note_object_field(parent) };
            for (key, child) in fields {
                match Anchor::split(key).1 {
                    _ if has_markup(&key.clone().into()) => reads.note_object_field(parent),
                    "metadata" if parent.is_empty() => note(reads, child, &["metadata"]),
                    name => reads.note_object_field(&[parent, &[name]].concat()),
                }
            }
        }
        note(&mut self.reads, overlay, &[]);
    }

    pub(super) fn note_filters<'f>(
        &mut self,
        blocks: impl IntoIterator<Item = &'f api::MatchResources>,
    ) {
        let filters = blocks.into_iter().flat_map(api::MatchResources::filters);
        for filter in filters {
            self.reads.roles |= !filter.roles.is_empty() || !filter.cluster_roles.is_empty();
            self.reads.namespace_labels |= filter.resources.namespace_selector.is_some();
        }
    }

    /// For a kind of object that the rule looks up or writes.
    pub(super) fn note_kind(&mut self, kind: &str) {
        self.reads.secrets |=
            has_markup(&kind.into()) || KindSelector::parse(kind).kind == "Secret";
    }

    /// For the URL, or the path in the API server, that an `apiCall` asks for.
    pub(super) fn note_url(&mut self, url: &str) {
        self.reads.secrets |= url.split(['/', '?']).any(|segment| segment == "secrets");
    }

    /// For a `globalReference`'s `name`, which may end in a dot and a projection.
    pub(super) fn note_global_entry(&mut self, name: &Template) {
        let name = with_unknowns(name);
        self.reads.global_entries.insert(known_part(name.split('.')).first().copied());
    }
}
