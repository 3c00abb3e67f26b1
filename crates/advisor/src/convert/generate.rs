//! A generate rule as a GeneratingPolicy.

use kanon_api::classic::{GeneratePattern, Generation};
use kanon_engine::classic::has_markup;
use kanon_engine::{FieldError, KindSelector, PolicyFamily};
use kanon_value::{FieldPath, Value, value, yaml};

use super::cel::{self, Cel, Relation, all, any, call_with};
use super::conditions::{self, OnMissing};
use super::rule::{Drafts, Frame, SourceRule};
use super::selection::filters::selects;
use super::selection::kinds::{Resource, View};
use super::variables::lookups::{Collection, required};
use super::variables::loops::Loop;
use super::variables::scope::Scope;
use super::variables::template::{self, Marks, Piece};
use super::{KEY_ORDER, Unsupported};

pub fn convert(rule: &SourceRule<'_>, generation: &Generation) -> Result<Drafts, FieldError> {
    let frame = Frame::new(rule, View::AsSent, |it| rule.is_triggered_by(it))?;
    let conditions = frame.conditions(&frame.with_context(frame.scope())?)?;
    let (scope, path) =
        (frame.with_context(frame.scope().with_variables())?, rule.path(&["generate"]));
    let mut steps = Vec::new();
    for (index, each) in generation.foreach.iter().enumerate() {
        let path = path.join("foreach").join(index);
        let head = Loop::enter(&each.list, &each.context, 0, &path, &scope)?;
        let gate = path.join("preconditions");
        let wanted = conditions::translate(
            each.preconditions.as_ref(),
            OnMissing::Error,
            &gate,
            &head.scope,
        )?;
        let applied = apply(&each.pattern, &path, &head.scope).map_err(|why| why.at(&path))?;
        let body = only_if(wanted.in_order(), applied);
        let every = head.required_items().each("all", &head.variables(&body), head.close(body));
        steps.push(value!({"expression": every.pretty()}));
    }
    if steps.is_empty() {
        steps.push(step(&generation.pattern, &path, &scope).map_err(|why| why.at(&path))?);
    }
    let mut spec = value!({"generate": steps});
    let switches = [
        ("synchronize", generation.synchronize),
        ("generateExisting", generation.generate_existing.unwrap_or(rule.spec.generate_existing)),
        ("orphanDownstreamOnPolicyDelete", generation.orphan_downstream_on_policy_delete),
    ];
    for (switch, _) in switches.into_iter().filter(|(_, is_on)| *is_on) {
        spec.set_at(&["evaluation", switch, "enabled"], true);
    }
    if rule.spec.use_server_side_apply {
        spec.set_at(&["useServerSideApply"], true);
    }
    frame.note(&["generate"], match generation.synchronize {
        true => "apply the GeneratingPolicy before you delete this rule, and kanon hands its objects over; unlike the rule, it leaves an object of someone else's alone, and deletes one that it no longer asks for",
        false => "unlike this rule, the GeneratingPolicy writes its own objects again when their trigger is updated",
    });
    let policies = frame.policies(PolicyFamily::Generating, spec, conditions);
    Ok(frame.finish(policies))
}

/// `||` may run its right side whatever the left one gives.
fn only_if(condition: Cel, applied: Cel) -> Cel {
    match condition {
        Cel::Bool(_) => any([!condition, applied]),
        _ => Cel::Choice(Box::new([condition, applied, cel::TRUE])),
    }
}

/// The object of a pattern that has `data`.
fn object(pattern: &GeneratePattern, scope: &Scope<'_>) -> Result<Value, Unsupported> {
    let (target, mut object) =
        (&pattern.target, pattern.data.clone().unwrap_or_else(Value::empty_map));
    if object.as_map().is_none() || object.at(&["metadata"]).as_str().is_some() {
        return Err(
            "`data` and its `metadata` are converted only if they are written as maps".into()
        );
    }
    let api_version = match target.api_version.as_str() {
        "" => {
            let known = scope.catalog.resources().find(|it| it.kind.kind == target.kind);
            known
                .ok_or("the apiVersion of this kind is not known: write it")?
                .kind
                .api_version()
                .into()
        }
        _ => target.api_version.clone(),
    };
    let fields: [(&[&str], _); 4] = [
        (&["apiVersion"], &api_version),
        (&["kind"], &target.kind),
        (&["metadata", "name"], &target.name),
        (&["metadata", "namespace"], &target.namespace),
    ];
    for (keys, text) in fields {
        object.remove_at(keys);
        (!text.is_empty()).then(|| object.set_at(keys, text.clone()));
    }
    Ok(object)
}

fn step(
    pattern: &GeneratePattern,
    path: &FieldPath,
    scope: &Scope<'_>,
) -> Result<Value, Unsupported> {
    let is_copy = !pattern.clone.name.is_empty() || !pattern.clone_list.kinds.is_empty();
    let with_placeholders =
        if is_copy { None } else { placeholders(&object(pattern, scope)?, scope)? };
    let Some(object) = with_placeholders else {
        return Ok(value!({"expression": apply(pattern, path, scope)?.pretty()}));
    };
    let text = yaml::to_string_laid_out(
        &object,
        &yaml::Layout { first_keys: &KEY_ORDER, ..Default::default() },
    );
    Ok(value!({"template": {"interpolate": "cel", "value": text}}))
}

/// `source` with `(( ))` for `{{ }}`. `None` if a key would need one.
fn placeholders(source: &Value, scope: &Scope<'_>) -> Result<Option<Value>, Unsupported> {
    Ok(match source {
        Value::String(text) => {
            let (marks, marked) = Marks::take(text)?;
            let pieces = marks.pieces(&marked, scope)?;
            let print = |piece: &Piece| match piece {
                Piece::Text(text) => text.replace("((", "\\(("),
                Piece::Variable(term) if pieces.len() == 1 => format!("(( {} ))", term.or_null()),
                Piece::Variable(term) => format!("(( {} ))", term.printed()),
            };
            Some(pieces.iter().map(print).collect::<String>().into())
        }
        Value::List(items) => items
            .iter()
            .map(|it| placeholders(it, scope))
            .collect::<Result<Option<Vec<_>>, _>>()?
            .map(Value::from),
        Value::Map(map)
            if map.keys().any(|key| has_markup(&key.clone().into()) || key.contains("((")) =>
        {
            None
        }
        Value::Map(map) => {
            let fields = map
                .iter()
                .map(|(key, it)| Ok(placeholders(it, scope)?.map(|it| (key.clone(), it))));
            fields.collect::<Result<Option<kanon_value::Map>, Unsupported>>()?.map(Value::from)
        }
        _ => Some(source.clone()),
    })
}

/// The calls of `generator.Apply` for `pattern`.
fn apply(
    pattern: &GeneratePattern,
    path: &FieldPath,
    scope: &Scope<'_>,
) -> Result<Cel, Unsupported> {
    let GeneratePattern { target, clone, clone_list, .. } = pattern;
    let namespace = template::text(&target.namespace, scope)?.value;
    let generate = |objects: Cel| {
        call_with(
            "generator.Apply",
            scope.home.is_empty().then(|| namespace.clone()).into_iter().chain([objects]),
        )
    };
    // Nothing is copied onto itself.
    let copy = |resource: &Resource, from: &str, objects: &dyn Fn(Collection) -> Cel| {
        resource.guess_note().iter().for_each(|note| scope.note(path, note));
        let from = template::text(from, scope)?;
        let is_elsewhere = namespace.compare(Relation::NotEqual, from.value.clone());
        Ok(only_if(is_elsewhere, generate(objects(Collection::of(resource, from, scope)?))))
    };
    if !clone.name.is_empty() {
        if clone.name != target.name {
            return Err("a GeneratingPolicy cannot give a copy another name".into());
        }
        let (resource, name) = (
            Resource::of(&target.api_version, &target.kind, scope.catalog)?,
            template::text(&clone.name, scope)?,
        );
        return copy(&resource, &clone.namespace, &|it| {
            cel::list([required(&it.get(&name.value))], true)
        });
    }
    if clone_list.kinds.is_empty() {
        return Ok(generate(cel::list(
            [template::value(&object(pattern, scope)?, scope)?.value.dynamic()],
            true,
        )));
    }
    if clone_list.selector.as_ref().is_some_and(|it| has_markup(&kanon_api::Typed::encode(it))) {
        return Err("a variable in the selector of `cloneList` is not converted".into());
    }
    let copies = clone_list.kinds.iter().map(|kind| {
        let KindSelector { group, version, kind, .. } = KindSelector::parse(kind);
        let api_version =
            if group == "*" { version.to_string() } else { format!("{group}/{version}") };
        copy(
            &Resource::of(&api_version, &kind, scope.catalog)?,
            &clone_list.namespace,
            &|collection| {
                let items = collection.items(None);
                let (_, variable, item) = scope.each(&items);
                let labels = item.field("metadata").found().field("labels");
                items.value.each(
                    "filter",
                    &variable,
                    clone_list.selector.as_ref().map_or(cel::TRUE, |it| selects(it, &labels)),
                )
            },
        )
    });
    copies.collect::<Result<Vec<_>, _>>().map(all)
}
