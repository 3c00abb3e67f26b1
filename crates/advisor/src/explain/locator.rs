//! Finds where a map that an expression took from an object is in that object.

use std::cell::{Cell, OnceCell};
use std::collections::HashMap;
use std::ops::ControlFlow;

use kanon_value::{FieldPath, Map, Segment, Value};
use rustc_hash::FxHashMap;

/// Up to this many searches, going through the object is faster than indexing it.
const FEW_SEARCHES: usize = 8;

pub(super) struct Locator<'a> {
    whole: &'a Value,
    searches: Cell<usize>,
    index: OnceCell<Index<'a>>,
}

#[derive(Default)]
struct Index<'a> {
    by_address: FxHashMap<*const Map, FieldPath>,
    by_content: HashMap<&'a Map, FieldPath>,
}

impl<'a> Locator<'a> {
    pub fn new(whole: &'a Value) -> Self {
        Self { whole, searches: Cell::new(0), index: OnceCell::new() }
    }

    /// The first place of that very map, or else of an equal one. A scalar could be from anywhere.
    pub fn find(&self, part: &Value) -> Option<FieldPath> {
        let part = part.as_map().filter(|map| !map.is_empty())?;
        if self.searches.replace(self.searches.get() + 1) < FEW_SEARCHES {
            return self
                .search(|it| std::ptr::eq(it, part))
                .or_else(|| self.search(|it| it == part));
        }
        let Index { by_address, by_content } = self.index.get_or_init(|| self.index());
        by_address.get(&std::ptr::from_ref(part)).or_else(|| by_content.get(part)).cloned()
    }

    fn search(&self, is_it: impl Fn(&Map) -> bool) -> Option<FieldPath> {
        let mut path = FieldPath::root();
        let found = visit_maps(self.whole, &mut path, &mut |map, _| match is_it(map) {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        });
        found.is_break().then_some(path)
    }

    fn index(&self) -> Index<'a> {
        let mut index = Index::default();
        let _ = visit_maps(self.whole, &mut FieldPath::root(), &mut |map, path| {
            index.by_address.entry(std::ptr::from_ref(map)).or_insert_with(|| path.clone());
            index.by_content.entry(map).or_insert_with(|| path.clone());
            ControlFlow::Continue(())
        });
        index
    }
}

/// Parents first. After a break, `path` is that of the last map.
fn visit_maps<'a>(
    value: &'a Value,
    path: &mut FieldPath,
    visit: &mut impl FnMut(&'a Map, &FieldPath) -> ControlFlow<()>,
) -> ControlFlow<()> {
    value.as_map().into_iter().try_for_each(|map| visit(map, path))?;
    let fields = value.as_map().into_iter().flatten();
    let fields = fields.map(|(key, child)| (Segment::Key(key.clone()), child));
    let items = value.list_at(&[]).iter().enumerate().map(|(index, child)| (index.into(), child));
    for (segment, child) in fields.chain(items) {
        path.push(segment);
        visit_maps(child, path, visit)?;
        path.pop();
    }
    ControlFlow::Continue(())
}

#[cfg(test)]
#[test]
fn the_index_answers_as_a_search_does() {
    use kanon_value::value;

    let whole = value!({"list": [{"a": 1}, {"b": {"a": 1}}, {"a": 1}, {}]});
    let items = whole.list_at(&["list"]);
    let parts = [&items[2], &value!({"a": 1}), items[1].at(&["b"]), &items[3], &value!({"c": 1})];
    let locator = Locator::new(&whole);
    for _ in 0..FEW_SEARCHES {
        let found = parts.map(|it| locator.find(it).map(|it| it.to_string()).unwrap_or_default());
        assert_eq!(found, ["list[2]", "list[0]", "list[1].b", "", ""]);
    }
}
