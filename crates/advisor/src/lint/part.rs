//! Lints read documents untyped, so that one mistake does not hide the next.

use kanon_value::{FieldPath, Str, Value};

/// A value and where it is in its document. An absent one is null.
#[derive(Clone)]
pub(super) struct Part<'a> {
    pub value: &'a Value,
    pub path: FieldPath,
}

impl<'a> Part<'a> {
    pub fn at(&self, keys: &[&str]) -> Self {
        Self { value: self.value.at(keys), path: self.path.concat(&FieldPath::of(keys)) }
    }

    pub fn is_set(&self) -> bool {
        !self.value.is_null()
    }

    pub fn text(&self) -> &'a str {
        self.value.str_at(&[])
    }

    /// The items of the list under `keys`.
    pub fn items(&self, keys: &[&str]) -> Vec<Self> {
        let list = self.at(keys);
        let items = list.value.list_at(&[]).iter().enumerate();
        items.map(|(index, value)| Self { value, path: list.path.join(index) }).collect()
    }

    /// The strings of the list under `key`.
    pub fn texts(&self, key: &str) -> Vec<&'a str> {
        self.value.list_at(&[key]).iter().filter_map(Value::as_str).collect()
    }

    pub fn entries(&self) -> Vec<(&'a Str, Self)> {
        let entries = self.value.as_map().into_iter().flatten();
        entries
            .map(|(key, value)| (key, Self { value, path: self.path.join(key.clone()) }))
            .collect()
    }

    /// The `resources` of each filter of a classic `match` or `exclude`.
    pub fn filters(&self) -> Vec<Self> {
        let listed = [self.items(&["any"]), self.items(&["all"])].concat();
        let filters = if listed.is_empty() { vec![self.clone()] } else { listed };
        filters.iter().map(|filter| filter.at(&["resources"])).collect()
    }

    /// The `kinds` of every filter of a classic `match` or `exclude`.
    pub fn kinds(&self) -> Vec<Self> {
        self.filters().iter().flat_map(|filter| filter.items(&["kinds"])).collect()
    }

    /// The `pattern`, or the alternatives of the `anyPattern`.
    pub fn patterns(&self) -> Vec<Self> {
        let single = Some(self.at(&["pattern"])).filter(Self::is_set);
        single.into_iter().chain(self.items(&["anyPattern"])).collect()
    }
}
