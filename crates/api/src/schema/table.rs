//! Reads `tables/types.txt`, which describes its own format. A type is parsed on first use.

use std::sync::{LazyLock, OnceLock};

use kanon_value::{is_same_name, json};

use super::{ListKey, Type};

static TYPES: LazyLock<Vec<NamedType>> = LazyLock::new(|| {
    let lines =
        include_str!("../../tables/types.txt").lines().filter(|line| !line.starts_with('#'));
    let types = lines.filter_map(|line| line.split_once(' '));
    types.map(|(name, body)| NamedType { name, body, fields: OnceLock::new() }).collect()
});

#[derive(Debug)]
pub struct NamedType {
    name: &'static str,
    body: &'static str,
    fields: OnceLock<Vec<(&'static str, FieldType)>>,
}

impl NamedType {
    pub fn is_atomic(&self) -> bool {
        self.body.starts_with("atomic ")
    }

    /// Sorted by name.
    pub fn fields(&self) -> &[(&'static str, FieldType)] {
        self.fields.get_or_init(|| {
            let fields = self.body.split(' ').filter_map(|word| word.split_once('='));
            fields.map(|(name, text)| (name, FieldType::parse(text))).collect()
        })
    }

    pub fn field(&self, name: &str) -> Option<FieldType> {
        self.fields().iter().find(|it| is_same_name(it.0, name)).map(|it| it.1)
    }
}

/// A type as one field uses it.
#[derive(Clone, Copy, Debug)]
pub struct FieldType {
    pub type_name: &'static str,
    pub value_type: Type,
    /// The type itself, or what it is a list or a map of.
    element: Option<&'static NamedType>,
    options: &'static str,
}

impl FieldType {
    pub fn of(name: &str) -> Option<Self> {
        let named = TYPES.get(TYPES.binary_search_by_key(&name, |named| named.name).ok()?)?;
        Some(Self::new(named.name, Some(named), ""))
    }

    pub fn parse(text: &'static str) -> Self {
        let (type_name, options) = text.split_once(';').unwrap_or((text, ""));
        let element = Self::of(type_name.trim_start_matches(['[', ']', '{', '}']));
        Self::new(type_name, element.and_then(|entry| entry.element), options)
    }

    fn new(
        type_name: &'static str,
        element: Option<&'static NamedType>,
        options: &'static str,
    ) -> Self {
        let value_type = match type_name.as_bytes() {
            [b'[', ..] => Type::List,
            [b'{', ..] => Type::Map,
            _ if element.is_some() => Type::Object,
            _ => Type::called(type_name),
        };
        Self { type_name, value_type, element, options }
    }

    pub fn named(&self) -> Option<&'static NamedType> {
        self.element.filter(|_| self.value_type == Type::Object)
    }

    /// What a list (`[]`) or map (`{}`) holds.
    pub fn contents(&self, brackets: &str) -> Option<Self> {
        let name = self.type_name.strip_prefix(brackets)?;
        // Of the options, only the enum is about the contents.
        let is_enum = |option: &&str| option.starts_with("enum=");
        let options =
            self.element.is_none().then(|| self.options.split(';').find(is_enum)).flatten();
        Some(Self::new(name, self.element, options.unwrap_or_default()))
    }

    pub fn has(&self, flag: &str) -> bool {
        self.options.split(';').any(|option| option == flag)
    }

    pub fn option(&self, name: &str) -> Option<&'static str> {
        self.options.split(';').find_map(|option| option.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn list_keys(&self) -> Option<Vec<ListKey>> {
        let key = |text: &str| match text.split_once(':') {
            Some((name, default)) => {
                ListKey { name: name.into(), default: json::parse(default.as_bytes()).ok() }
            }
            None => ListKey { name: text.into(), default: None },
        };
        Some(self.option("keys")?.split(',').map(key).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::{FieldType, TYPES};

    #[test]
    fn the_table_is_sorted_and_every_type_that_it_mentions_is_in_it() {
        assert!(TYPES.is_sorted_by(|a, b| a.name < b.name));
        for named in TYPES.iter() {
            assert!(named.fields().is_sorted_by(|a, b| a.0 < b.0), "{}", named.name);
            for (field, entry) in named.fields() {
                let inner = entry.type_name.trim_start_matches(['[', ']', '{', '}']);
                let plain =
                    ["string", "integer", "number", "boolean", "scalar", "any"].contains(&inner);
                assert!(
                    plain || FieldType::of(inner).is_some(),
                    "{}.{field} is a {inner}",
                    named.name
                );
            }
        }
    }
}
