//! Finds the expressions and overlays of a classic rule, and what each is about.

use kanon_engine::{KindSelector, checks};
use kanon_value::FieldPath;

use super::jmespath::{self, Scope};
use super::{Flaws, Shape, cel, overlay};
use crate::lint::kinds::Kinds;
use crate::lint::part::Part;

pub(super) fn rule(rule: &Part<'_>, known_kinds: &Kinds, flaws: &mut Flaws) {
    let (defined, targets) = (defined_names(rule), rule.items(&["mutate", "targets"]));
    let target =
        targets.iter().map(|it| named_by(it, known_kinds)).reduce(|all, next| all.or(&next));
    let scope =
        Scope { object: matched_by(rule, known_kinds), target, element: None, defined: &defined };
    let mut walker = Walker { known_kinds, flaws };
    for (key, part) in rule.entries() {
        match key.as_str() {
            "validate" | "mutate" | "generate" => walker.body(&part, &scope, &scope.object),
            "context" => walker.context(&part, &scope),
            "preconditions" | "reportProperties" => walker.variables(&part, &scope),
            "celPreconditions" => cel::check(&part, &scope.object, walker.flaws),
            _ => {}
        }
    }
}

pub(super) fn cleanup(spec: &Part<'_>, known_kinds: &Kinds, flaws: &mut Flaws) {
    let (defined, target) = (defined_names(spec), Some(matched_by(spec, known_kinds)));
    let scope = Scope { target, defined: &defined, ..Scope::default() };
    let mut walker = Walker { known_kinds, flaws };
    walker.context(&spec.at(&["context"]), &scope);
    walker.variables(&spec.at(&["conditions"]), &scope);
}

fn matched_by(rule: &Part<'_>, known_kinds: &Kinds) -> Shape {
    Shape::of(known_kinds, known_kinds.exactly(&rule.at(&["match"]).kinds()))
}

/// The shape of what a target's `apiVersion` and `kind` name.
fn named_by(target: &Part<'_>, known_kinds: &Kinds) -> Shape {
    let field = |key| target.value.str_at(&[key]);
    let selector = KindSelector::in_api_version(field("apiVersion"), field("kind"));
    let is_plain = selector.subresource.is_empty() && !selector.kind.contains(['*', '?']);
    Shape::of(known_kinds, is_plain.then(|| known_kinds.select(&selector)))
}

/// The first word of every context entry's name, wherever in the rule it is.
fn defined_names<'a>(rule: &Part<'a>) -> Vec<&'a str> {
    let mut names = Vec::new();
    checks::walk(rule.value, &mut FieldPath::root(), &mut |_, value| {
        let entries = value.list_at(&["context"]).iter();
        names.extend(entries.filter_map(|entry| entry.str_at(&["name"]).split('.').next()));
    });
    names
}

struct Walker<'a> {
    known_kinds: &'a Kinds,
    flaws: &'a mut Flaws,
}

impl Walker<'_> {
    /// A `validate`, `mutate` or `generate`, or an entry of its `foreach`. Patterns are about `checked`.
    fn body(&mut self, body: &Part<'_>, scope: &Scope<'_>, checked: &Shape) {
        let patched = scope.target.as_ref().unwrap_or(&scope.object);
        body.patterns().iter().for_each(|pattern| overlay::check(pattern, checked, self.flaws));
        overlay::check(&body.at(&["patchStrategicMerge"]), patched, self.flaws);
        overlay::check_json_patch(&body.at(&["patchesJson6902"]), patched, self.flaws);
        if body.at(&["data"]).is_set() {
            overlay::check(&body.at(&["data"]), &named_by(body, self.known_kinds), self.flaws);
        }
        // The message of a rule that loops is filled in for the element that failed.
        let loops = body.at(&["foreach"]).is_set();
        for (key, part) in body.entries() {
            match key.as_str() {
                "foreach" => part.items(&[]).iter().for_each(|each| self.each(each, scope)),
                "cel" => cel::check(&part, &scope.object, self.flaws),
                "context" => self.context(&part, scope),
                "message" if loops => {
                    self.variables(
                        &part,
                        &Scope { element: Some(Shape::default()), ..scope.clone() },
                    );
                }
                "list" => {}
                _ => self.variables(&part, scope),
            }
        }
    }

    fn each(&mut self, each: &Part<'_>, outer: &Scope<'_>) {
        let element = self.query(&each.at(&["list"]), outer).items();
        let checked = match each.value.at(&["elementScope"]).as_bool() {
            Some(false) => outer.object.clone(),
            _ if element.value_type() == Some(kanon_api::schema::Type::Object) => element.clone(),
            _ => Shape::default(),
        };
        self.body(each, &Scope { element: Some(element), ..outer.clone() }, &checked);
    }

    fn context(&mut self, entries: &Part<'_>, scope: &Scope<'_>) {
        for entry in entries.items(&[]) {
            let query = entry.at(&["variable", "jmesPath"]);
            if !entry.at(&["variable", "value"]).is_set() && !query.text().contains("{{") {
                self.query(&query, scope);
            }
            self.variables(&entry, scope);
        }
    }

    /// A field that is an expression without braces.
    fn query(&mut self, query: &Part<'_>, scope: &Scope<'_>) -> Shape {
        if query.text().is_empty() || query.text().contains("{{") {
            self.variables(query, scope);
            return Shape::default();
        }
        jmespath::check(query.text().trim(), &query.path, scope, self.flaws)
    }

    fn variables(&mut self, part: &Part<'_>, scope: &Scope<'_>) {
        for variable in checks::variable_uses(part.value, &part.path) {
            jmespath::check(&variable.expression, &variable.path, scope, self.flaws);
        }
    }
}
