//! The overlays of one base, and the releases of one chart, go to different clusters.

use std::path::Path;

use kanon_engine::{Compiled, ObjectName};
use kanon_offline::simulation::{Item, overlay};
use kanon_value::Value;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::load::repository::Unit;

/// An API version, a kind and a name.
type Key<'a> = (&'a str, &'a str, ObjectName);

fn key(value: &Value) -> Key<'_> {
    (value.str_at(&["apiVersion"]), value.str_at(&["kind"]), ObjectName::of(value))
}

pub fn is_exception(item: &Item) -> bool {
    matches!(item.0, Compiled::Exception(_))
}

pub struct Variants<'a> {
    /// What counts for any other unit.
    common: &'a [Item],
    by_key: FxHashMap<Key<'a>, &'a Value>,
    /// The exceptions of the units that use each base or template.
    exceptions: FxHashMap<&'a Path, Vec<Key<'a>>>,
}

impl<'a> Variants<'a> {
    /// `of_units` holds the policies and exceptions of each.
    pub fn new(units: &'a [Unit], of_units: &'a [Vec<Item>], common: &'a [Item]) -> Self {
        let mut exceptions = FxHashMap::<_, Vec<_>>::default();
        for (unit, items) in units.iter().zip(of_units).filter(|it| it.1.iter().any(is_exception)) {
            for source in FxHashSet::from_iter(unit.sources()) {
                exceptions
                    .entry(source)
                    .or_default()
                    .extend(items.iter().filter(|it| is_exception(it)).map(|it| key(&it.1.value)));
            }
        }
        Self {
            common,
            by_key: common.iter().map(|it| (key(&it.1.value), &it.1.value)).collect(),
            exceptions,
        }
    }

    /// `None` unless `unit` has other versions of its `own` items, or lacks a sibling's exceptions.
    pub fn of(&self, unit: &Unit, own: &[Item]) -> Option<Vec<Item>> {
        let of_siblings = FxHashSet::from_iter(unit.sources())
            .into_iter()
            .filter_map(|it| self.exceptions.get(it));
        let mut lacking = FxHashSet::from_iter(of_siblings.flatten().cloned());
        own.iter().for_each(|it| _ = lacking.remove(&key(&it.1.value)));
        let differs = own.iter().any(|it| self.by_key.get(&key(&it.1.value)) != Some(&&it.1.value));
        let kept = self.common.iter().filter(|it| !lacking.contains(&key(&it.1.value)));
        (differs || !lacking.is_empty()).then(|| overlay(&Vec::from_iter(kept.cloned()), own))
    }
}
