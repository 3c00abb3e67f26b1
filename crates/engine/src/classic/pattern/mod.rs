//! Overlay patterns, with their anchors and comparisons resolved at compile time.

mod anchor;
mod matcher;
mod mismatch;
mod scalar;

use kanon_value::{Budget, Exhausted, FieldPath, Map, Segment, Str, Value, wildcard};

use crate::footprint::{Footprint, Parts};

pub use anchor::Anchor;
pub(crate) use matcher::Violation;
pub use mismatch::Mismatch;
pub use scalar::Comparison;
pub(crate) use scalar::{TextPattern, split_range};

#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    source: Value,
    shape: Shape,
}

#[derive(Clone, Debug)]
enum Shape {
    Literal,
    Text(TextPattern),
    List(Box<[Pattern]>),
    /// The order of the fields decides which mismatch a message names.
    Map {
        anchored: Box<[Field]>,
        plain: Box<[Field]>,
    },
}

#[derive(Clone, Debug)]
struct Field {
    source_key: Str,
    key: Str,
    anchor: Option<Anchor>,
    /// Keys of labels and annotations may hold wildcards.
    is_wildcard: bool,
    pattern: Pattern,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Elsewhere,
    Metadata,
    Tags,
}

impl Pattern {
    pub fn compile(source: &Value, budget: &Budget<'_>) -> Result<Self, Exhausted> {
        Self::compile_in(source, Place::Elsewhere, budget)
    }

    fn compile_in(source: &Value, place: Place, budget: &Budget<'_>) -> Result<Self, Exhausted> {
        budget.hold(size_of::<Field>() + source.as_str().map_or(0, TextPattern::weight))?;
        budget.spend(16)?;
        let shape = match source {
            Value::String(text) => Shape::Text(TextPattern::parse(text)),
            Value::List(items) => Shape::List(
                items.iter().map(|item| Self::compile(item, budget)).collect::<Result<_, _>>()?,
            ),
            Value::Map(map) => Self::map_shape(map, place, budget)?,
            _ => Shape::Literal,
        };
        Ok(Self { source: source.clone(), shape })
    }

    fn map_shape(map: &Map, place: Place, budget: &Budget<'_>) -> Result<Shape, Exhausted> {
        let (mut anchored, mut early, mut late) = (Vec::new(), Vec::new(), Vec::new());
        for (source_key, value) in map {
            let (anchor, key) = match Anchor::split(source_key) {
                (Some(Anchor::Add), _) => (None, source_key.as_str()),
                split => split,
            };
            let inner = match key {
                "metadata" => Place::Metadata,
                "labels" | "annotations" if place == Place::Metadata => Place::Tags,
                _ => Place::Elsewhere,
            };
            let is_wildcard = place == Place::Tags && wildcard::contains_wildcard(key);
            budget.hold(key.len())?;
            let pattern = Self::compile_in(value, inner, budget)?;
            let group = match anchor {
                Some(Anchor::Global) => &mut early,
                Some(_) => &mut anchored,
                None if pattern.has_anchors() => &mut early,
                None => &mut late,
            };
            group.push(Field {
                source_key: source_key.clone(),
                key: key.into(),
                anchor,
                is_wildcard,
                pattern,
            });
        }
        let plain = early.into_iter().rev().chain(late).collect();
        Ok(Shape::Map { anchored: anchored.into(), plain })
    }

    fn fields(&self) -> impl Iterator<Item = &Field> {
        let groups = if let Shape::Map { anchored, plain } = &self.shape {
            Some([anchored, plain])
        } else {
            None
        };
        groups.into_iter().flatten().flatten()
    }

    fn has_anchors(&self) -> bool {
        match &self.shape {
            Shape::List(items) => items.iter().any(Self::has_anchors),
            _ => self.fields().any(|field| field.anchor.is_some() || field.pattern.has_anchors()),
        }
    }

    pub fn add_to(&self, footprint: &mut Footprint, subject: &Parts) {
        match &self.shape {
            Shape::Map { .. } if self.fields().all(|field| !field.is_wildcard) => {
                for Field { key, pattern, .. } in self.fields() {
                    let value = footprint.field(subject, key);
                    pattern.add_to(footprint, &value);
                }
            }
            Shape::List(patterns) => {
                let items = footprint.items(subject);
                patterns.iter().for_each(|pattern| pattern.add_to(footprint, &items));
            }
            _ => drop(footprint.read_whole(subject)),
        }
    }

    /// The part of this pattern that applies to the field at `resource_path`, and its path here.
    pub fn locate(&self, resource_path: &FieldPath) -> (FieldPath, &Value) {
        let (mut path, mut pattern) = (FieldPath::root(), self);
        for segment in resource_path.segments() {
            let step = match (segment, &pattern.shape) {
                (Segment::Index(_), Shape::List(items)) => {
                    items.first().map(|item| (Segment::Index(0), item))
                }
                (Segment::Key(key), _) => (pattern.fields())
                    .find(|field| {
                        field.key == *key
                            || (field.is_wildcard && wildcard::matches(&field.key, key))
                    })
                    .map(|field| (field.source_key.clone().into(), &field.pattern)),
                _ => None,
            };
            let Some((segment, inner)) = step else { break };
            path.push(segment);
            pattern = inner;
        }
        (path, &pattern.source)
    }
}
