//! Stops policies whose writes keep triggering policies.

use kanon_cluster::recent::Recent;
use kanon_value::Value;
use parking_lot::Mutex;

/// How many writes may follow from one outside change, one causing the next.
pub const LONGEST_CHAIN: u32 = 8;

/// For recently written objects, the length of the chain that led to the write.
#[derive(Default)]
pub struct WriteChains(Mutex<Recent<u32>>);

impl WriteChains {
    /// Call it before the write, whose admission may start the next job before the answer is back.
    pub fn writing(&self, object: &Value, depth: u32) {
        self.0.lock().insert(identity(object), depth.saturating_add(1));
    }

    /// The depth of a job that kanon's own write to `object` started.
    pub fn depth(&self, object: &Value) -> u32 {
        self.0.lock().get(identity(object)).copied().unwrap_or(1)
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
        let chains = WriteChains::default();
        let object = |name: &str| value!({"kind": "Secret", "metadata": {"name": name}});
        chains.writing(&object("a"), 0);
        chains.writing(&object("b"), chains.depth(&object("a")));
        assert_eq!(chains.depth(&object("b")), 2);
        chains.writing(&object("b"), 0);
        assert_eq!(chains.depth(&object("b")), 1);
    }
}
