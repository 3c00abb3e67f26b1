//! The policies that exceptions may name.

use std::sync::{Arc, OnceLock};

use kanon_engine::{Compiled, ObjectName, Policy, PolicyKind};
use kanon_value::{Str, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// Compiled when an exception first names it.
type LazyPolicy = OnceLock<Option<Arc<Policy>>>;

#[derive(Default)]
pub(super) struct KnownPolicies {
    pub all: Vec<Value>,
    /// By [`full_name`].
    classic: FxHashMap<String, (Value, LazyPolicy)>,
    /// Their kinds and names.
    others: FxHashSet<(Str, Str)>,
}

impl KnownPolicies {
    pub fn add(&mut self, policy: &Value) {
        self.all.push(policy.clone());
        if has_rules(policy) {
            self.classic.insert(full_name(policy), (policy.clone(), OnceLock::new()));
        } else {
            self.others.insert((policy.str_at(&["kind"]).into(), ObjectName::of(policy).name));
        }
    }

    pub fn has_classic(&self, name: &str) -> bool {
        self.classic.contains_key(name)
    }

    pub fn has_other(&self, kind: &str, name: &str) -> bool {
        self.others.contains(&(kind.into(), name.into()))
    }

    /// The classic policy of that name, if it is known and compiles.
    pub fn compiled(&self, name: &str) -> Option<Arc<Policy>> {
        let (document, compiled) = self.classic.get(name)?;
        let compile = || match kanon_engine::compile(document)? {
            Ok(Compiled::Policy(policy)) => Some(policy),
            _ => None,
        };
        compiled.get_or_init(compile).clone()
    }
}

/// As a classic exception names it.
pub(super) fn full_name(policy: &Value) -> String {
    let ObjectName { namespace, name } = ObjectName::of(policy);
    match namespace.as_str() {
        _ if !PolicyKind::of(policy).is_some_and(PolicyKind::is_namespaced) => name.to_string(),
        "" => format!("default/{name}"),
        namespace => format!("{namespace}/{name}"),
    }
}

pub(super) fn has_rules(policy: &Value) -> bool {
    PolicyKind::of(policy).is_some_and(PolicyKind::has_rules)
}
