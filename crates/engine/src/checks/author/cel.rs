//! The rights that a namespaced CEL policy uses, from its constraints and its syntax trees.

use std::cell::Cell;
use std::collections::HashMap;

use kanon_api::admission::MatchResources;
use kanon_cel::ast::{Expr, ExprKind, Literal, Macro, Operator};
use kanon_value::{FieldPath, Value, yaml};

use super::{Objects, Rights};
use crate::cel_policy::Spec;
use crate::{GroupVersionKind, Policy};

/// How many nodes are looked at to learn what one argument is, which bounds the recursion too.
const MAX_VISITS: usize = 500;

pub(super) fn collect(policy: &Policy, rights: &mut Rights<'_, '_>) {
    let Some(cel) = policy.as_cel() else { return };
    let (source, switches) = (policy.document().at(&["spec"]), cel.switches());
    let field = |name| FieldPath::of(&["spec", name]);
    rights.path = field("matchConstraints");
    for objects in cel.selections().flat_map(|it| selected(&it.constraints)).map(Objects::parent) {
        rights.need(&["get"], &objects);
        match cel.spec() {
            Spec::Deleting(_) => rights.need(&["list", "delete"], &objects),
            Spec::Mutating(_) if switches.has_targets => {}
            Spec::Mutating(_) | Spec::ImageValidating(_) => {
                rights.need_to_write(&["update"], &objects, &Value::Null)
            }
            _ => {}
        }
        if rights.is_full() {
            return;
        }
    }
    rights.path = field("attestors");
    rights.need_secrets_of(source.at(&["attestors"]));
    rights.need_secrets_of(source.at(&["credentials"]));

    let reader = Reader::new(source);
    if let Spec::Mutating(spec) = cel.spec() {
        rights.path = field("targetMatchConstraints");
        let named = spec.target_match_constraints.clone().unwrap_or_default();
        let own = spec
            .match_constraints
            .iter()
            .filter(|_| switches.mutate_existing && !switches.has_targets);
        let mut targets: Vec<_> =
            own.chain([&named.resources]).flat_map(selected).take(super::MAX_RIGHTS + 1).collect();
        if let Ok(expression) = kanon_cel::parse(&named.expression) {
            targets.extend(reader.objects_in(&expression, &expression, rights));
        }
        for objects in targets {
            rights.need(&["get"], &objects.clone().parent());
            rights.need_to_write(&["update"], &objects, &Value::Null);
        }
    }
    let verbs: &[_] =
        if switches.synchronize { &["create", "update", "delete"] } else { &["create"] };
    for (index, entry) in source.list_at(&["generate"]).iter().enumerate() {
        rights.path = field("generate").join(index);
        for document in yaml::parse_all(entry.str_at(&["template", "value"])).iter().flatten() {
            let text = |key| document.at(&[key]).as_str().filter(|text| !text.contains("(("));
            let kind =
                text("apiVersion").zip(text("kind")).filter(|_| document.get("items").is_none());
            for objects in
                kind.map_or(vec![Objects::any()], |(version, kind)| rights.of_kind(version, kind))
            {
                rights.need_to_write(verbs, &objects, &Value::Null);
            }
        }
    }
    for (path, text) in cel.expressions_with_lookups() {
        rights.path = path.clone();
        let Ok(root) = kanon_cel::parse(text) else { continue };
        root.walk(&mut |node| reader.note_call(node, &root, verbs, rights));
    }
}

fn selected(constraints: &MatchResources) -> impl Iterator<Item = Objects> {
    constraints.resource_rules.iter().flat_map(|rule| {
        let groups = rule.api_groups.iter();
        groups.flat_map(|group| rule.resources.iter().map(|resource| Objects::new(group, resource)))
    })
}

/// Whether a macro in `root` gives `name` another meaning.
fn rebinds(root: &Expr, name: &str) -> bool {
    let mut found = false;
    root.walk(&mut |node| {
        found |= match &node.kind {
            ExprKind::Bind { name: bound, .. } => bound == name,
            ExprKind::Comprehension(it) => {
                it.variable == name || it.second.as_deref() == Some(name)
            }
            _ => false,
        }
    });
    found
}

/// Works out what expressions stand for. What it cannot tell is `None`.
struct Reader<'a> {
    /// Without those that are defined twice.
    variables: HashMap<&'a str, Option<Expr>>,
    visits: Cell<usize>,
}

impl<'a> Reader<'a> {
    fn new(spec: &'a Value) -> Self {
        let mut variables = HashMap::new();
        for variable in spec.list_at(&["variables"]) {
            let parsed = kanon_cel::parse(variable.str_at(&["expression"])).ok();
            let parsed = parsed.filter(|root| !rebinds(root, "variables"));
            variables
                .entry(variable.str_at(&["name"]))
                .and_modify(|it| *it = None)
                .or_insert(parsed);
        }
        Self { variables, visits: 0.into() }
    }

    /// Starts on an argument in `root`.
    fn start(&self, root: &Expr) {
        self.visits.set(if rebinds(root, "variables") { MAX_VISITS } else { 0 });
    }

    /// Goes by the function's name, since a variable can stand for the library.
    fn note_call(
        &self,
        node: &Expr,
        root: &Expr,
        generating: &[&'static str],
        rights: &mut Rights<'_, '_>,
    ) {
        let ExprKind::Call { target: Some(target), function, arguments } = &node.kind else {
            return;
        };
        let verb = match function.as_str() {
            "Get" | "get" => "get",
            "List" | "list" => "list",
            "Post" | "post" => "create",
            "Apply" | "apply" => {
                for objects in arguments
                    .iter()
                    .flat_map(|it| self.objects_in(it, root, rights))
                    .collect::<Vec<_>>()
                {
                    rights.need_to_write(generating, &objects, &Value::Null);
                }
                return;
            }
            _ => return,
        };
        if matches!(&target.kind, ExprKind::Ident(name) if name == "http" && !rebinds(root, name)) {
            return;
        }
        self.start(root);
        for objects in self.resource(arguments, rights).unwrap_or_else(|| vec![Objects::any()]) {
            match verb {
                "create" => rights.need_to_write(&[verb], &objects, &Value::Null),
                _ => rights.need(&[verb], &objects),
            }
        }
    }

    fn objects_in(&self, node: &Expr, root: &Expr, rights: &mut Rights<'_, '_>) -> Vec<Objects> {
        self.start(root);
        self.objects(node, rights).unwrap_or_else(|| vec![Objects::any()])
    }

    /// What `node` is, behind `dyn()` and variables.
    fn resolve<'e>(&'e self, node: &'e Expr) -> Option<&'e ExprKind> {
        self.visits.update(|visits| visits + 1);
        match &node.kind {
            _ if self.visits.get() > MAX_VISITS => None,
            ExprKind::Call { target: None, function, arguments } if function == "dyn" => {
                self.resolve(arguments.first()?)
            }
            ExprKind::Select { operand, field, optional: false } if matches!(&operand.kind, ExprKind::Ident(name) if name == "variables") => {
                self.resolve(self.variables.get(field.as_str())?.as_ref()?)
            }
            other => Some(other),
        }
    }

    fn text<'e>(&'e self, node: &'e Expr) -> Option<&'e str> {
        if let ExprKind::Literal(Literal::String(text)) = self.resolve(node)? {
            Some(text)
        } else {
            None
        }
    }

    /// What the leading arguments of a `resource` function name.
    fn resource(&self, arguments: &[Expr], rights: &mut Rights<'_, '_>) -> Option<Vec<Objects>> {
        match self.resolve(arguments.first()?)? {
            ExprKind::Literal(Literal::String(api_version)) => {
                let group = GroupVersionKind::new(api_version, "").group;
                Some(vec![Objects::new(&group, self.text(arguments.get(1)?)?)])
            }
            ExprKind::Call { function, arguments, .. }
                if matches!(function.as_str(), "ToGVR" | "toGVR") =>
            {
                Some(rights.of_kind(self.text(arguments.first()?)?, self.text(arguments.get(1)?)?))
            }
            _ => None,
        }
    }

    /// The resources of the object, or the list of objects, that `node` gives.
    fn objects(&self, node: &Expr, rights: &mut Rights<'_, '_>) -> Option<Vec<Objects>> {
        let parts: Vec<&Expr> = match self.resolve(node)? {
            ExprKind::List(elements) => elements.iter().map(|element| &element.value).collect(),
            ExprKind::Conditional { then, otherwise, .. } => vec![then, otherwise],
            ExprKind::Binary { operator: Operator::Add, left, right } => vec![left, right],
            ExprKind::Comprehension(it) if it.kind == Macro::Map => vec![&it.body],
            ExprKind::Comprehension(it) if it.kind == Macro::Filter => vec![&it.range],
            ExprKind::Select { operand, field, .. } if field == "items" => {
                return self.looked_up(self.resolve(operand)?, &["List", "list"], rights);
            }
            ExprKind::Map(entries) => {
                let mut fields = HashMap::new();
                for (key, element) in entries {
                    let is_new = fields.insert(self.text(key)?, element).is_none();
                    is_new.then_some(())?;
                }
                let text = |key| self.text(&fields.get(key).filter(|it| !it.optional)?.value);
                let (api_version, kind) = (text("apiVersion")?, text("kind")?);
                return (!fields.contains_key("items")).then(|| rights.of_kind(api_version, kind));
            }
            other => return self.looked_up(other, &["Get", "get", "List", "list"], rights),
        };
        let each = parts.into_iter().map(|part| self.objects(part, rights));
        Some(each.collect::<Option<Vec<_>>>()?.concat())
    }

    fn looked_up(
        &self,
        call: &ExprKind,
        functions: &[&str],
        rights: &mut Rights<'_, '_>,
    ) -> Option<Vec<Objects>> {
        let ExprKind::Call { function, arguments, .. } = call else { return None };
        // A subresource may answer with anything.
        let found =
            functions.contains(&function.as_str()).then(|| self.resource(arguments, rights))??;
        found.iter().all(|objects| objects.subresource.is_empty()).then_some(found)
    }
}
