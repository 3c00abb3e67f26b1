//! Stops policies whose writes keep triggering policies.

use std::hash::BuildHasher;

use kanon_value::Value;
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

/// How many writes may follow from one outside change, one causing the next.
pub const LONGEST_CHAIN: u32 = 8;
const REMEMBERED_WRITES: usize = 8192;

/// For recently written objects, the length of the chain that led to the write. When the newer map
/// is full, the older is forgotten.
#[derive(Default)]
pub struct Lineage(Mutex<[FxHashMap<u64, u32>; 2]>);

impl Lineage {
    /// Call it before the write, whose admission may start the next job before the answer is back.
    pub fn writing(&self, object: &Value, depth: u32) {
        let [newer, older] = &mut *self.0.lock();
        if newer.len() >= REMEMBERED_WRITES {
            *older = std::mem::take(newer);
        }
        newer.insert(identity(object), depth.saturating_add(1));
    }

    /// The depth of a job that kanon's own write to `object` started.
    pub fn depth(&self, object: &Value) -> u32 {
        let identity = identity(object);
        self.0.lock().iter().find_map(|depths| depths.get(&identity).copied()).unwrap_or(1)
    }
}

fn identity(object: &Value) -> u64 {
    let field = |key| object.str_at(&["metadata", key]);
    let name = Some(field("generateName")).filter(|it| !it.is_empty()).unwrap_or(field("name"));
    FxBuildHasher.hash_one((object.str_at(&["kind"]), field("namespace"), name))
}

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;

    #[test]
    fn depth_grows_along_a_chain_and_restarts_with_an_outside_change() {
        let lineage = Lineage::default();
        let object = |name: &str| value!({"kind": "Secret", "metadata": {"name": name}});
        lineage.writing(&object("a"), 0);
        lineage.writing(&object("b"), lineage.depth(&object("a")));
        assert_eq!(lineage.depth(&object("b")), 2);
        lineage.writing(&object("b"), 0);
        assert_eq!(lineage.depth(&object("b")), 1);
    }
}
