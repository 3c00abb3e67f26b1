//! `patchStrategicMerge` and its anchors as the operations of a JSON patch.
//!
//! An apply configuration merges by other rules: it replaces a `nodeSelector`, appends to a list, and
//! cannot remove a field.

use kanon_api::schema::{ListType, Schema, Type};
use kanon_engine::FieldError;
use kanon_engine::classic::{Anchor, has_markup};
use kanon_value::{FieldPath, Map, Str, Value};

use super::operations::{Operations, Place};
use crate::convert::cel::{self, Cel, Relation, TRUE, all, any, raw};
use crate::convert::variables::loops::Loop;
use crate::convert::variables::scope::Scope;
use crate::convert::variables::template;
use crate::convert::variables::term::Term;
use crate::convert::{MAX_DEPTH, Unsupported, pattern};

pub const KEEPS_ORDER: &str = "the classic rule moves the items that it changes to the front of this list; the converted policy leaves them in their places";

/// A part of a patch, at its place in the object.
#[derive(Clone)]
pub struct Merge<'a> {
    pub patch: &'a Value,
    pub path: FieldPath,
    pub place: Place,
    /// For the patch's variables.
    pub scope: &'a Scope<'a>,
    /// The scope that gave the root.
    pub owner: &'a Scope<'a>,
    /// The innermost loop around the patch.
    pub head: Option<&'a Loop<'a>>,
}

fn has_anchor(patch: &Value, wanted: fn(Anchor) -> bool) -> bool {
    match patch {
        Value::Map(map) => map
            .iter()
            .any(|(key, it)| Anchor::split(key).0.is_some_and(wanted) || has_anchor(it, wanted)),
        Value::List(items) => items.iter().any(|it| has_anchor(it, wanted)),
        _ => false,
    }
}

fn is_condition(anchor: Anchor) -> bool {
    matches!(anchor, Anchor::Conditional | Anchor::Global)
}

fn is_anchored(item: &Value) -> bool {
    has_anchor(item, |it| is_condition(it) || it == Anchor::Add)
}

/// What `patch` gives where there is nothing yet. A classic rule drops an empty map.
fn fresh(patch: &Value) -> Option<Value> {
    match patch {
        Value::Map(map) => {
            let field = |(key, value): &(Str, Value)| match Anchor::split(key) {
                (Some(anchor), _) if is_condition(anchor) => None,
                (Some(Anchor::Add), name) => Some((Str::from(name), fresh(value)?)),
                _ => Some((key.clone(), fresh(value)?)),
            };
            let kept: Map = map.iter().filter_map(field).collect();
            (!kept.is_empty())
                .then(|| Value::from(Map::from_iter(kept.into_iter().filter(|it| !it.1.is_null()))))
        }
        Value::List(items) if !items.is_empty() => {
            let kept = Vec::from_iter(items.iter().filter(|it| !is_anchored(it)).filter_map(fresh));
            (!kept.is_empty()).then(|| kept.into())
        }
        _ => Some(patch.clone()),
    }
}

impl<'a> Merge<'a> {
    pub fn translate(&self) -> Result<Operations, FieldError> {
        if self.patch.as_map().is_none() {
            return self.refuse("a patch that is one variable is not converted");
        }
        let changes = self.changes()?;
        Ok(if self.head.is_none() { changes.in_turn() } else { changes }.when(&self.conditions()?))
    }

    fn refuse<T>(&self, why: impl Into<Unsupported>) -> Result<T, FieldError> {
        Err(why.into().at(&self.path))
    }

    fn value(&self, source: &Value) -> Result<Term, FieldError> {
        let scope = self.scope.clone().with("@", self.place.term.clone());
        template::value(source, &scope).or_else(|why| self.refuse(why))
    }

    /// Each field, with its anchor.
    fn fields(&self) -> Result<Vec<(Option<Anchor>, Self)>, FieldError> {
        if self.path.segments().len() > 2 * MAX_DEPTH {
            return self.refuse("the patch nests too deeply");
        }
        let field = |(written, patch): &'a (Str, Value)| {
            let (anchor, key) = match Anchor::split(written) {
                (Some(anchor), key) if is_condition(anchor) || anchor == Anchor::Add => {
                    (Some(anchor), key)
                }
                _ => (None, written.as_str()),
            };
            let place = match has_markup(&key.into()) {
                _ if key == "$patch" => return self.refuse("`$patch` is not converted"),
                true => self.place.entry(&self.value(&key.into())?.printed()),
                false => self.place.field(key, self.owner),
            };
            Ok((
                anchor,
                Self { patch, path: self.path.join(written.clone()), place, ..self.clone() },
            ))
        };
        self.patch.as_map().into_iter().flatten().map(field).collect()
    }

    /// What must hold for the patch to apply, or for the list item that this is a part of.
    fn conditions(&self) -> Result<Cel, FieldError> {
        let term = &self.place.term;
        let mut tests = Vec::new();
        for (anchor, field) in self.fields()? {
            tests.push(if anchor.is_some_and(is_condition) {
                field.is_met()?
            } else {
                field.conditions()?
            });
            if anchor == Some(Anchor::Add) && tests.last() != Some(&TRUE) {
                return field.refuse("a condition inside `+()` is not converted");
            }
        }
        for (index, item) in self.patch.list_at(&[]).iter().enumerate() {
            if has_anchor(item, |it| it == Anchor::Global) {
                if has_anchor(item, |it| it == Anchor::Conditional) {
                    return self.refuse("`()` and `<()` in one list item are not converted");
                }
                let head = Loop::over(term.clone(), self.scope);
                let fits = self
                    .item(index, item, self.place.below("", head.item.clone()), &head.scope)
                    .conditions()?;
                tests.push(all([
                    term.present.clone(),
                    any([term.value.is_empty(), term.value.exists(&head.variables(&fits), fits)]),
                ]));
            }
        }
        Ok(all(tests))
    }

    fn is_met(&self) -> Result<Cel, FieldError> {
        let wanted = match self.patch {
            Value::Map(map) if map.is_empty() => return Ok(self.place.term.present.clone()),
            Value::Map(_) | Value::List(_) => {
                return self.refuse(
                    "a condition on a map or a list is not converted: put it on their fields",
                );
            }
            Value::String(_) => self.patch.clone(),
            scalar => scalar.to_string().into(),
        };
        let fits = pattern::fits(&wanted, &self.place.term.found(), &self.path, self.scope)?;
        Ok(all([self.place.term.present.clone(), fits]))
    }

    fn item<'b>(
        &self,
        index: usize,
        patch: &'b Value,
        place: Place,
        scope: &'b Scope<'b>,
    ) -> Merge<'b>
    where
        'a: 'b,
    {
        Merge {
            patch,
            path: self.path.join(index),
            place,
            scope,
            owner: self.owner,
            head: self.head,
        }
    }

    fn changes(&self) -> Result<Operations, FieldError> {
        match self.patch {
            Value::Map(_) => self.map(&[]),
            Value::List(items) => self.list(items),
            _ => self.set(&self.value(self.patch)?),
        }
    }

    /// `settled` are the keys by which a list item was found.
    fn map(&self, settled: &[Str]) -> Result<Operations, FieldError> {
        let mut changes = Operations::default();
        if fresh(self.patch).is_some() {
            changes.append(Operations::parent(&self.place, false));
        }
        let keys = self.patch.as_map().into_iter().flat_map(Map::keys);
        for ((anchor, field), _) in
            self.fields()?.into_iter().zip(keys).filter(|(_, key)| !settled.contains(key))
        {
            match (anchor, fresh(field.patch)) {
                (None, _) => changes.append(field.changes()?),
                (Some(Anchor::Add), Some(whole)) => {
                    let value = field.value(&whole)?;
                    let is_wanted = all([field.place.term.absence(), value.not_null.clone()]);
                    changes.append(Operations::add(&field.place, value.value).when(&is_wanted));
                }
                _ => {}
            }
        }
        Ok(changes)
    }

    /// A null removes the field, and a map is merged in.
    fn set(&self, value: &Term) -> Result<Operations, FieldError> {
        let is_collection = |it: &Term| matches!(it.kind(), Type::Map | Type::Object);
        let mut changes = match self.place.term.kind() {
            _ if value.present == cel::FALSE => Operations::default(),
            Type::Map => {
                let head = Loop::over(Term { name: "keys".into(), ..value.clone() }, self.scope);
                let entry = value.found().entry(&head.item.value);
                let entry =
                    entry.found().only_if(entry.value.compare(Relation::NotEqual, raw("null")));
                let inner = Self { place: self.place.entry(&head.item.value), ..self.clone() };
                let mut changes = Operations::parent(&self.place, false);
                changes.append(inner.replace(&entry).for_each(&head, &value.value, false));
                changes.when(&value.not_null)
            }
            _ if is_collection(value)
                || is_collection(&self.place.term)
                || self.merge_keys()?.is_some() =>
            {
                return self.refuse(
                    "a variable that has to be merged into an object or a list is not converted",
                );
            }
            _ => return Ok(self.replace(value)),
        };
        changes.append(Operations::remove_if_there(&self.place).when(&!value.not_null.clone()));
        Ok(changes)
    }

    fn replace(&self, value: &Term) -> Operations {
        let mut changes = Operations::add(&self.place, value.value.clone()).when(&value.not_null);
        changes.append(Operations::remove_if_there(&self.place).when(&!value.not_null.clone()));
        changes
    }

    /// The fields that tell this list's items apart. `None` if a patch replaces it.
    fn merge_keys(&self) -> Result<Option<Vec<Str>>, FieldError> {
        let schema = self.place.term.shape.schema();
        if schema.is_none()
            && self.patch.as_list().is_some()
            && !self.owner.target.resources.iter().all(|it| it.is_guessed)
        {
            return self.refuse("how this list merges depends on the kind: write a rule for each");
        }
        Ok(schema.filter(|it| it.patch_merges()).map(|schema: &Schema| match schema.list_type() {
            ListType::Map(keys) => keys.into_iter().map(|key| key.name).collect(),
            _ => schema.patch_merge_key().map(Str::from).into_iter().collect(),
        }))
    }

    fn list(&self, items: &'a [Value]) -> Result<Operations, FieldError> {
        let is_for_each =
            |it: &Value| is_anchored(it) && !has_anchor(it, |it| it == Anchor::Global);
        let anchored = Vec::from_iter(items.iter().enumerate().filter(|(_, it)| is_for_each(it)));
        let (keys, plain) = match (self.merge_keys()?, fresh(self.patch), anchored.as_slice()) {
            (_, None, []) => return Ok(Operations::default()),
            (None, Some(whole), []) => return Ok(Operations::add(&self.place, self.value(&whole)?.value)),
            (Some(keys), Some(plain), []) => (keys, plain),
            (Some(keys), None, _) if keys == ["name"] => {
                let mut changes = Operations::default();
                for (index, item) in anchored {
                    changes.append(self.each_fitting(index, item)?);
                }
                return Ok(changes);
            }
            _ => return self.refuse("items with anchors are converted only in a list that merges by name, and not beside others"),
        };
        match (items, keys.as_slice()) {
            ([only], [key]) if let Some(place) = self.current_element(only.at(&[key]), key)? => {
                self.item(0, only, place, self.scope).map(&keys)
            }
            _ => self.put_first(items, &plain, &keys),
        }
    }

    /// The element that the loop is at, if `wanted` is its `key`.
    fn current_element(&self, wanted: &Value, key: &str) -> Result<Option<Place>, FieldError> {
        let (wanted, element) =
            (self.value(wanted)?, self.head.and_then(|head| self.place.element(head)));
        let element = element.filter(|it| it.term.field(key).value == wanted.value);
        element.iter().for_each(|_| self.scope.note(&self.path, KEEPS_ORDER));
        Ok(element)
    }

    /// An item with anchors patches each element that meets its conditions.
    fn each_fitting(&self, index: usize, item: &'a Value) -> Result<Operations, FieldError> {
        let patched = |patch: &Value, place: Place, scope: &Scope<'_>| {
            let part = self.item(index, patch, place, scope);
            Ok(part.map(&["name".into()])?.when(&part.conditions()?))
        };
        if let Some(place) = self.current_element(item.at(&["(name)"]), "name")? {
            let mut rest = item.clone();
            rest.remove_at(&["(name)"]);
            return patched(&rest, place, self.scope);
        }
        let head = Loop::over(self.place.term.clone(), self.scope);
        let place = self.place.element(&head).unwrap_or_else(|| self.place.item(&head.index));
        let changes = patched(item, place, &head.scope)?;
        if !changes.is_empty() && !matches!(item.str_at(&["(name)"]), "*" | "?*")
            || has_anchor(item, |it| it == Anchor::Add)
        {
            self.scope.note(&self.path, KEEPS_ORDER);
        }
        Ok(changes.for_each(&head, &self.place.term.list_or_empty(), false))
    }

    /// The patch's items come first, each merged into the one that has its keys.
    fn put_first(
        &self,
        items: &'a [Value],
        plain: &Value,
        keys: &[Str],
    ) -> Result<Operations, FieldError> {
        let (list, (inner, variable, other)) =
            (self.place.term.list_or_empty(), self.scope.each(&self.place.term));
        let (mut first, mut named, mut merges) = (Vec::new(), Vec::new(), Operations::default());
        let items =
            items.iter().enumerate().filter(|(_, it)| !is_anchored(it) && fresh(it).is_some());
        for ((index, item), whole) in items.zip(plain.list_at(&[])) {
            let same_as = |own: &Term, wanted: &Value| -> Result<Cel, FieldError> {
                Ok(match (wanted, self.value(wanted)?) {
                    (Value::String(text), term) if term.as_literal().is_some() => {
                        own.value.equals(text)
                    }
                    (_, term) => own.value.compare(Relation::Equal, term.value),
                })
            };
            let shared =
                keys.iter().filter_map(|key| Some(same_as(&other.field(key), item.get(key)?)));
            let is_same = match keys {
                [] => same_as(&other, item)?,
                _ if keys.iter().all(|key| item.get(key).is_none()) => cel::FALSE,
                _ => all(shared.collect::<Result<Vec<_>, _>>()?),
            };
            if self.head.is_some_and(|head| {
                head.is_read_by(&is_same) && !head.is_read_by(&self.place.pointer())
            }) {
                return self.refuse("adding an item to one list for each element is not converted: write it as a JSON patch");
            }
            let existing = Term::new(
                list.each("filter", &variable, is_same.clone()),
                self.place.term.shape.clone(),
            )
            .index(0);
            let place = self.place.below(&first.len().to_string(), other.clone());
            if item.as_map().is_some() {
                let exists = list.exists(&variable, is_same.clone());
                merges.append(
                    self.item(index, item, place, &inner)
                        .map(keys)?
                        .in_turn()
                        .with(&variable, &existing.value)
                        .when(&exists),
                );
            }
            first.push(existing.or_value(self.value(whole)?.value));
            named.push(is_same);
        }
        let rest = list.each("filter", &variable, !any(named));
        let mut changes = Operations::add(&self.place, cel::sum([cel::list(first, true), rest]));
        changes.append(merges);
        Ok(changes)
    }
}
