//! Finds the expressions and overlays of a classic rule, and what each is about.

use kanon_engine::{KindSelector, checks};
use kanon_value::FieldPath;

use super::jmespath::{self, Scope};
use super::overlay::Leaves;
use super::{Flaws, Shape, cel, conditions, constant, leaf, matching, message, overlay};
use crate::lint::kinds::Kinds;
use crate::lint::part::Part;

/// Each is looked for among all the names.
const MAX_COMPUTED: usize = 64;

pub(super) fn rule(rule: &Part<'_>, known_kinds: &Kinds, flaws: &mut Flaws) {
    let (defined, targets) = (defined_names(rule), rule.items(&["mutate", "targets"]));
    let target =
        targets.iter().map(|it| named_by(it, known_kinds)).reduce(|all, next| all.or(&next));
    let object = matched_by(rule, known_kinds);
    let scope = Scope { object, target, defined: &defined, ..Scope::default() };
    let computed = computed(rule, &scope);
    let scope = Scope { computed: &computed, ..scope };
    let mut walker = Walker { known_kinds, flaws };
    for (key, part) in rule.entries() {
        match key.as_str() {
            "validate" | "mutate" | "generate" => walker.body(&part, &scope, &scope.object),
            "context" => walker.context(&part, &scope),
            "preconditions" => walker.conditions(&part, &scope),
            "reportProperties" => walker.variables(&part, &scope),
            "match" | "exclude" => matching::classic(&part, walker.flaws),
            "verifyImages" => part.items(&[]).iter().for_each(|it| images(it, walker.flaws)),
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
    walker.conditions(&spec.at(&["conditions"]), &scope);
    filters(spec, flaws);
}

/// Its variables are not checked, since the rules that it names may define them.
pub(super) fn exception(spec: &Part<'_>, known_kinds: &Kinds, flaws: &mut Flaws) {
    let scope = Scope { object: matched_by(spec, known_kinds), ..Scope::default() };
    conditions::check(&spec.at(&["conditions"]), &scope, flaws);
    filters(spec, flaws);
}

fn filters(spec: &Part<'_>, flaws: &mut Flaws) {
    matching::classic(&spec.at(&["match"]), flaws);
    matching::classic(&spec.at(&["exclude"]), flaws);
}

fn images(entry: &Part<'_>, flaws: &mut Flaws) {
    matching::images(entry, flaws);
    for group in entry.items(&["attestations"]).iter().flat_map(|it| it.items(&["conditions"])) {
        conditions::check(&group, &Scope::default(), flaws);
    }
}

/// The shapes of the rule's context variables that one query defines, once.
fn computed<'a>(rule: &Part<'a>, scope: &Scope<'_>) -> Vec<(&'a str, Shape)> {
    let shape = |entry: &Part<'a>| {
        let (name, variable) = (entry.value.str_at(&["name"]), entry.at(&["variable"]));
        let is_only = scope.defined.iter().filter(|other| **other == name).count() == 1;
        (is_only && !variable.at(&["value"]).is_set()).then(|| {
            let query = variable.at(&["jmesPath"]);
            let shape = jmespath::check(query.text(), &query.path, scope, &mut Flaws::default());
            let default = constant::text_of(variable.value.at(&["default"]));
            (name, shape.or_default(&Shape::of_constants(default)))
        })
    };
    rule.items(&["context"]).iter().take(MAX_COMPUTED).filter_map(shape).collect()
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
        for pattern in body.patterns() {
            overlay::check(&pattern, checked, Leaves::Patterns, self.flaws);
        }
        leaf::check_alternatives(&body.at(&["anyPattern"]), self.flaws);
        overlay::check(&body.at(&["patchStrategicMerge"]), patched, Leaves::Patch, self.flaws);
        conditions::check(&body.at(&["deny", "conditions"]), scope, self.flaws);
        for target in body.items(&["targets"]) {
            conditions::check(&target.at(&["preconditions"]), scope, self.flaws);
        }
        overlay::check_json_patch(&body.at(&["patchesJson6902"]), patched, self.flaws);
        if body.at(&["data"]).is_set() {
            let generated = named_by(body, self.known_kinds);
            overlay::check(&body.at(&["data"]), &generated, Leaves::Values, self.flaws);
        }
        // The message of a rule that loops is filled in for the element that failed.
        let loops = body.at(&["foreach"]).is_set();
        for (key, part) in body.entries() {
            match key.as_str() {
                "foreach" => part.items(&[]).iter().for_each(|each| self.each(each, scope)),
                "cel" => cel::check(&part, &scope.object, self.flaws),
                "context" => self.context(&part, scope),
                "preconditions" => self.conditions(&part, scope),
                "message" if body.at(&["cel"]).is_set() => {
                    message::check(part.text(), &mut self.flaws.at(&part.path, None));
                    self.variables(&part, scope);
                }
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
            _ => Shape::named(element.label()),
        };
        self.body(each, &Scope { element: Some(element), ..outer.clone() }, &checked);
    }

    fn conditions(&mut self, part: &Part<'_>, scope: &Scope<'_>) {
        self.variables(part, scope);
        conditions::check(part, scope, self.flaws);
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
