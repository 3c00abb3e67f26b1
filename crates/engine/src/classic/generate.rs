//! `generate`: the objects that should exist because of a trigger.

use kanon_api::Typed;
use kanon_api::classic as api;
use kanon_api::meta::ResourceSpec;
use kanon_value::{FieldPath, Value};

use super::prerequisites::{Loop, NotEntered, Prerequisites, present};
use super::variables::{Scope, Template};
use super::{Compiler, Fault};
use crate::access::Access;
use crate::result::SERVER_FIELDS;
use crate::{
    ApiResource, CloneSource, Effect, GroupVersionKind, KindSelector, LookupError, ObjectName,
    ResourceName,
};

const OBJECT_STEPS: usize = 256;

/// Each entry is one pattern, with the loop around it if it is in a `foreach`.
#[derive(Debug)]
pub(super) struct Generation(Vec<(Option<Loop>, Template)>);

impl Generation {
    pub fn compile(source: &api::Generation, path: &FieldPath, compiler: &mut Compiler) -> Self {
        let pattern =
            |pattern: &api::GeneratePattern, path: &FieldPath, compiler: &mut Compiler| {
                let kinds = pattern.clone_list.kinds.iter().chain([&pattern.target.kind]);
                kinds.for_each(|kind| compiler.note_kind(kind));
                compiler.reads.lookups |=
                    !pattern.clone.name.is_empty() || !pattern.clone_list.kinds.is_empty();
                compiler.template(&pattern.encode(), path)
            };
        if source.foreach.is_empty() {
            return Self(vec![(None, pattern(&source.pattern, path, compiler))]);
        }
        let compile = |(index, each): (usize, &api::ForEachGeneration)| {
            let path = path.join("foreach").join(index);
            let prerequisites =
                Prerequisites::compile(&each.context, each.preconditions.as_ref(), &path, compiler);
            (
                Some(Loop::compile(&each.list, prerequisites, 0, &path, compiler)),
                pattern(&each.pattern, &path, compiler),
            )
        };
        Self(source.foreach.iter().enumerate().map(compile).collect())
    }

    /// The objects that could be worked out, and the first failure. After a failure they are not
    /// all that is desired, so nothing may be deleted for being missing from them.
    pub fn run(&self, scope: Scope<'_>) -> (Vec<Effect>, Option<Fault>) {
        let (mut effects, mut failure) = (Vec::new(), None);
        let mut keep = |outcome: Result<Vec<Effect>, Fault>| match outcome {
            Ok(more) => effects.extend(more),
            Err(fault) => drop(failure.get_or_insert(fault)),
        };
        for (head, pattern) in &self.0 {
            let Some(head) = head else {
                keep(desired(pattern, scope));
                continue;
            };
            match head.required_elements(scope) {
                Err(fault) => keep(Err(fault)),
                Ok(list) => present(&list)
                    .take_while(|_| scope.run.budget.check().is_ok())
                    .for_each(|(index, element)| {
                        keep(
                            match head.enter(scope, index, element, |scope| desired(pattern, scope))
                            {
                                Ok(outcome) => outcome,
                                Err(NotEntered::Unmet(_)) => Ok(Vec::new()),
                                Err(NotEntered::Fault(fault)) => Err(fault),
                            },
                        );
                    }),
            }
        }
        (effects, failure)
    }
}

/// The effects stay counted in the budget, and the intermediate values do not.
fn desired(pattern: &Template, scope: Scope<'_>) -> Result<Vec<Effect>, Fault> {
    let working = scope.run.budget.scope();
    let effects = work_out(pattern, scope)?;
    drop(working);
    scope.run.budget.hold(effects.iter().map(Effect::weight).sum())?;
    Ok(effects)
}

fn work_out(pattern: &Template, scope: Scope<'_>) -> Result<Vec<Effect>, Fault> {
    scope.run.budget.spend(OBJECT_STEPS)?;
    let api::GeneratePattern { mut target, data, clone, clone_list } =
        Fault::decode(&pattern.render(scope)?)?;
    let access = scope.run.access;
    let mut effects = Vec::new();
    if !clone.name.is_empty() {
        let resource = resolve(&mut target, access)?;
        if (&clone.namespace, &clone.name) != (&target.namespace, &target.name) {
            let source = access.get(&resource, &clone.namespace, &clone.name).map_err(|error| {
                Fault::from(error).during(format_args!(
                    "source resource {}/{}/{} not found",
                    target.kind, clone.namespace, clone.name
                ))
            })?;
            effects.push(copy(source, &target));
        }
    } else if !clone_list.kinds.is_empty() {
        for kind in &clone_list.kinds {
            let resource = access.resource(ResourceName::Kind(&KindSelector::parse(kind)))?;
            let namespace = access.namespace_for(&resource, &target.namespace)?;
            let sources =
                access.list(&resource, &clone_list.namespace, clone_list.selector.as_ref());
            let step = format!("failed to list source resource for cloneList {kind}");
            for source in sources.map_err(|error| Fault::from(error).during(step))? {
                let found = ObjectName::of(&source);
                let (api_version, kind) =
                    (resource.kind.api_version().into(), resource.kind.kind.clone());
                let target = ResourceSpec {
                    api_version,
                    kind,
                    namespace: namespace.into(),
                    name: found.name,
                    uid: "".into(),
                };
                effects.extend((found.namespace != namespace).then(|| copy(source, &target)));
            }
        }
    } else {
        let data = data.unwrap_or_else(Value::empty_map);
        if data.as_map().is_none() {
            return Err(Fault::invalid(format!(
                "generate.data must be a map, not {}",
                data.type_name()
            )));
        }
        match resolve(&mut target, access) {
            // Without a cluster, a kind that is not built in is taken as written.
            Err(LookupError::Offline(_)) => access.check_namespace(&target.namespace)?,
            resolved => drop(resolved?),
        }
        effects.push(Effect::Generate { object: named(data, &target), source: None });
    }
    Ok(effects)
}

/// Finds the target's resource, and completes its version and namespace.
fn resolve(target: &mut ResourceSpec, access: Access<'_>) -> Result<ApiResource, LookupError> {
    let resource = access.resource(ResourceName::Kind(&KindSelector::in_api_version(
        &target.api_version,
        &target.kind,
    )))?;
    target.namespace = access.namespace_for(&resource, &target.namespace)?.into();
    (target.api_version, target.kind) =
        (resource.kind.api_version().into(), resource.kind.kind.clone());
    Ok(resource)
}

/// The rule's own fields decide what and where the object is, whatever its data says.
fn named(mut object: Value, target: &ResourceSpec) -> Value {
    let fields: [(&[&str], _); 4] = [
        (&["apiVersion"], &target.api_version),
        (&["kind"], &target.kind),
        (&["metadata", "name"], &target.name),
        (&["metadata", "namespace"], &target.namespace),
    ];
    for (keys, text) in fields {
        if text.is_empty() {
            drop(object.remove_at(keys))
        } else {
            object.set_at(keys, text.clone())
        }
    }
    object
}

fn copy(mut object: Value, target: &ResourceSpec) -> Effect {
    let uid = object.str_at(&["metadata", "uid"]).into();
    let source =
        CloneSource { kind: GroupVersionKind::of(&object), name: ObjectName::of(&object), uid };
    // An owner in another namespace would have the copy collected as garbage.
    let owners = (source.name.namespace != target.namespace).then_some("ownerReferences");
    for field in SERVER_FIELDS.into_iter().chain(owners) {
        object.remove_at(&["metadata", field]);
    }
    Effect::Generate { object: named(object, target), source: Some(source) }
}
