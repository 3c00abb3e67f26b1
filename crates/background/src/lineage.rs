//! Stops policies whose writes keep triggering policies.

use kanon_value::Value;

use crate::recent::Recent;

/// How many writes may follow from one outside change, one causing the next.
pub const LONGEST_CHAIN: u32 = 8;

/// For recently written objects, the length of the chain that led to the write.
#[derive(Default)]
pub struct Lineage(Recent<u32>);

impl Lineage {
    /// Call it before the write, whose admission may start the next job before the answer is back.
    pub fn writing(&self, object: &Value, depth: u32) {
        self.0.insert(identity(object), depth.saturating_add(1));
    }

    /// The depth of a job that kanon's own write to `object` started.
    pub fn depth(&self, object: &Value) -> u32 {
        self.0.get(identity(object)).unwrap_or(1)
    }
}

fn identity(object: &Value) -> [&str; 3] {
    let field = |key| object.str_at(&["metadata", key]);
    let name = Some(field("generateName")).filter(|it| !it.is_empty()).unwrap_or(field("name"));
    [object.str_at(&["kind"]), field("namespace"), name]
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
