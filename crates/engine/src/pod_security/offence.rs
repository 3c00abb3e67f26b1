//! A Pod as the controls see it, and the fields of it that break one.

use kanon_value::{FieldPath, Segment, Str, Value, go};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Container {
    pub list: &'static str,
    pub index: usize,
    pub name: Str,
    pub image: Str,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Problem {
    Missing,
    /// With the forbidden value, or null if being there is enough.
    Forbidden(Value),
}

#[derive(Clone, Debug)]
pub(super) struct Offence {
    pub container: Option<Container>,
    /// From the Pod's root, such as `spec.containers[0].ports[1].hostPort`.
    pub field: String,
    pub problem: Problem,
}

impl Offence {
    pub fn values(&self) -> Vec<String> {
        match &self.problem {
            Problem::Missing | Problem::Forbidden(Value::Null) => Vec::new(),
            Problem::Forbidden(Value::List(items)) => items.iter().map(go::display).collect(),
            Problem::Forbidden(value) => vec![go::display(value)],
        }
    }

    pub fn path(&self) -> FieldPath {
        let annotation = self.field.strip_prefix("metadata.annotations[");
        if let Some(key) = annotation.and_then(|it| it.strip_suffix(']')) {
            return FieldPath::of(&["metadata", "annotations", key]);
        }
        let words = self.field.split(['.', '[', ']']).filter(|it| !it.is_empty());
        words.map(|word| word.parse().map_or_else(|_| word.into(), Segment::Index)).collect()
    }

    /// The field as an exclusion names it, with `*` for each number.
    pub fn general_field(&self) -> String {
        let mut general: Vec<char> = self
            .field
            .chars()
            .map(|letter| if letter.is_ascii_digit() { '*' } else { letter })
            .collect();
        general.dedup_by(|a, b| (*a, *b) == ('*', '*'));
        general.into_iter().collect()
    }
}

/// The Pod's spec or one of its containers: both have a `securityContext`.
#[derive(Clone, Copy)]
pub(super) struct Holder<'a> {
    pub value: &'a Value,
    place: Option<(&'static str, usize)>,
}

impl<'a> Holder<'a> {
    /// The value at a dotted path.
    pub fn read(self, field: &str) -> &'a Value {
        field.split('.').fold(self.value, |value, key| value.at(&[key]))
    }

    pub fn offence(self, field: &str, problem: Problem) -> Offence {
        let text = |key| self.value.str_at(&[key]).into();
        let container = self.place.map(|(list, index)| Container {
            list,
            index,
            name: text("name"),
            image: text("image"),
        });
        let field = self.place.map_or_else(
            || format!("spec.{field}"),
            |(list, index)| format!("spec.{list}[{index}].{field}"),
        );
        Offence { container, field, problem }
    }

    /// An offence if `field` is set to something that `allowed` does not accept.
    pub fn limit(self, field: &str, allowed: impl Fn(&Value) -> bool) -> Option<Offence> {
        let value = self.read(field);
        (!value.is_null() && !allowed(value))
            .then(|| self.offence(field, Problem::Forbidden(value.clone())))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Pod<'a> {
    pub template: &'a Value,
    /// The minor version of Kubernetes whose standard applies.
    pub version: u32,
}

impl<'a> Pod<'a> {
    pub fn spec(self) -> Holder<'a> {
        Holder { value: self.template.at(&["spec"]), place: None }
    }

    pub fn containers(self) -> impl Iterator<Item = Holder<'a>> {
        ["initContainers", "containers", "ephemeralContainers"].into_iter().flat_map(move |list| {
            let containers = self.template.list_at(&["spec", list]).iter().enumerate();
            containers.map(move |(index, value)| Holder { value, place: Some((list, index)) })
        })
    }

    pub fn holders(self) -> impl Iterator<Item = Holder<'a>> {
        std::iter::once(self.spec()).chain(self.containers())
    }

    /// Windows Pods cannot set the Linux-only fields that the restricted level demands.
    pub fn is_exempt_as_windows(self) -> bool {
        self.version >= 25 && self.spec().read("os.name").as_str() == Some("windows")
    }
}
