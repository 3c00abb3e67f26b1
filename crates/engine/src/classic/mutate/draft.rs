//! An object that a series of merges changes. Each costs about as much as its patch, however long
//! the lists and maps that it reaches into are.

use std::collections::HashMap;

use kanon_value::{Budget, Map, Str, Value};

/// A list of up to this many elements is searched without an index.
const FEW: usize = 16;
/// Each index of a list takes about as much memory as small elements do.
const MAX_INDEXES: usize = 4;

/// A list or map becomes [`Items`] or [`Fields`] when it is first reached into.
pub(super) enum Draft {
    Value(Value),
    Map(Box<Fields>),
    List(Box<Items>),
}

impl Default for Draft {
    fn default() -> Self {
        Self::Value(Value::Null)
    }
}

impl Draft {
    pub fn to_value(&self, budget: &Budget<'_>) -> Value {
        match self {
            Self::Value(value) => value.clone(),
            Self::Map(fields) => fields.to_value(budget),
            Self::List(items) => {
                budget.owe(items.slots.len());
                items.slots.iter().rev().flatten().map(|item| item.to_value(budget)).collect()
            }
        }
    }

    pub fn has(&self, key: &str) -> bool {
        match self {
            Self::Value(value) => value.get(key).is_some(),
            Self::Map(fields) => {
                fields.changed.get(key).map_or(fields.base.get(key).is_some(), Option::is_some)
            }
            Self::List(_) => false,
        }
    }

    pub fn get(&self, key: &str, budget: &Budget<'_>) -> Option<Value> {
        match self {
            Self::Value(value) => value.get(key).cloned(),
            Self::Map(fields) => match fields.changed.get(key) {
                Some(changed) => changed.as_ref().map(|it| it.to_value(budget)),
                None => fields.base.get(key).cloned(),
            },
            Self::List(_) => None,
        }
    }

    /// A map with just `apiVersion` and `kind`.
    pub fn header(&self, budget: &Budget<'_>) -> Value {
        let entry = |key| Some((key, self.get(key, budget)?));
        ["apiVersion", "kind"].into_iter().filter_map(entry).collect::<Map>().into()
    }

    pub fn fields(&mut self) -> Option<&mut Fields> {
        if let Self::Value(base @ Value::Map(_)) = self {
            *self =
                Self::Map(Box::new(Fields { base: std::mem::take(base), changed: HashMap::new() }));
        }
        if let Self::Map(fields) = self { Some(fields) } else { None }
    }

    pub fn items(&mut self, budget: &Budget<'_>) -> Option<&mut Items> {
        if let Self::Value(Value::List(list)) = self {
            budget.owe(list.len());
            let slots = list.iter().rev().map(|item| Some(Self::Value(item.clone()))).collect();
            *self = Self::List(Box::new(Items { slots, ..Items::default() }));
        }
        let Self::List(items) = self else { return None };
        if items.holes > FEW + items.len() {
            items.slots.retain(Option::is_some);
            (items.holes, items.indexes) = (0, Vec::new());
        }
        Some(items)
    }
}

pub(super) struct Fields {
    base: Value,
    /// `None` for a field that is not there.
    changed: HashMap<Str, Option<Draft>>,
}

impl Fields {
    pub fn field(&mut self, key: &Str) -> &mut Option<Draft> {
        self.changed
            .entry(key.clone())
            .or_insert_with(|| self.base.get(key).cloned().map(Draft::Value))
    }

    fn to_value(&self, budget: &Budget<'_>) -> Value {
        let base = self.base.as_map().map_or(&[][..], Map::entries);
        budget.owe(base.len() + self.changed.len());
        let kept = base.iter().filter(|(key, _)| !self.changed.contains_key(key)).cloned();
        let changed = self.changed.iter();
        let changed =
            changed.filter_map(|(key, it)| Some((key.clone(), it.as_ref()?.to_value(budget))));
        Map::from_entries(kept.chain(changed).collect()).into()
    }
}

#[derive(Default)]
pub(super) struct Items {
    /// The last element first, so that one can move to the front and leave a hole.
    slots: Vec<Option<Draft>>,
    holes: usize,
    indexes: Vec<Index>,
}

/// The slots by the text of one field, or without a field, of the element itself.
struct Index {
    field: Option<Str>,
    /// Those that have no such text are under `None`.
    slots: HashMap<Option<Str>, Vec<usize>>,
}

impl Index {
    fn add(&mut self, slot: usize, item: &Draft, budget: &Budget<'_>) {
        let text = match (&self.field, item) {
            (Some(field), _) => item.get(field, budget).as_ref().and_then(text_of),
            (None, Draft::Value(value)) => text_of(value),
            (None, _) => None,
        };
        budget.owe(4 + text.as_ref().map_or(0, |text| text.len() / 16));
        self.slots.entry(text).or_default().push(slot);
    }
}

/// The text of a scalar that has only one.
pub(super) fn text_of(value: &Value) -> Option<Str> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Null | Value::Bool(_) | Value::Int(_) => Some(value.to_string().into()),
        Value::Float(_) | Value::List(_) | Value::Map(_) => None,
    }
}

impl Items {
    pub fn len(&self) -> usize {
        self.slots.len() - self.holes
    }

    /// In the list's order, the slots of all elements but those whose `field` is known to have
    /// another text than `text`.
    pub fn candidates(
        &mut self,
        field: Option<&str>,
        text: Option<Str>,
        budget: &Budget<'_>,
    ) -> Vec<usize> {
        let Self { slots, indexes, .. } = self;
        let is_wanted = |index: &Index| index.field.as_deref() == field;
        let may_add = text.is_some() && slots.len() > FEW && indexes.len() < MAX_INDEXES;
        if may_add && !indexes.iter().any(is_wanted) {
            let mut index = Index { field: field.map(Str::from), slots: HashMap::new() };
            for (slot, item) in slots.iter().enumerate() {
                item.iter().for_each(|item| index.add(slot, item, budget));
            }
            indexes.push(index);
        }
        let is_filled = |slot: &usize| slots.get(*slot).is_some_and(Option::is_some);
        let mut found = Vec::new();
        match indexes.iter_mut().find(|index| text.is_some() && is_wanted(index)) {
            Some(index) => {
                for text in [text, None] {
                    let Some(listed) = index.slots.get_mut(&text) else { continue };
                    listed.retain(is_filled);
                    found.extend_from_slice(listed);
                }
                found.sort();
            }
            None => found.extend((0..slots.len()).filter(is_filled)),
        }
        budget.owe(found.len());
        found.reverse();
        found
    }

    pub fn at(&mut self, slot: usize) -> Option<&mut Draft> {
        self.slots.get_mut(slot)?.as_mut()
    }

    pub fn take(&mut self, slot: usize) -> Option<Draft> {
        self.slots.get_mut(slot)?.take().inspect(|_| self.holes += 1)
    }

    pub fn push_front(&mut self, item: Draft, budget: &Budget<'_>) {
        self.indexes.iter_mut().for_each(|index| index.add(self.slots.len(), &item, budget));
        self.slots.push(Some(item));
    }
}
