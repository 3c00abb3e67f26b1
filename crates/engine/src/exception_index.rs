//! Finds the exceptions of one policy that could select an object.

use std::sync::Arc;

use kanon_value::Str;
use rustc_hash::FxHashMap;

use crate::policy::ExceptionBody;
use crate::{Exception, ObjectName};

/// Asking this few one by one is faster than a lookup.
const FEW: usize = 8;

/// The positions of exceptions, by the namespace and name that they are limited to. An empty one
/// stands for any.
#[derive(Clone, Debug, Default)]
pub(crate) struct ExceptionIndex(Option<Box<FxHashMap<ObjectName, Vec<usize>>>>);

impl ExceptionIndex {
    pub fn new(exceptions: &[Arc<Exception>]) -> Self {
        if exceptions.len() <= FEW {
            return Self(None);
        }
        let mut positions = FxHashMap::<_, Vec<_>>::default();
        for (position, exception) in exceptions.iter().enumerate() {
            let objects = match &exception.body {
                ExceptionBody::Classic(body) => body.objects(),
                ExceptionBody::Cel(_) => vec![ObjectName::default()],
            };
            objects.into_iter().for_each(|it| positions.entry(it).or_default().push(position));
        }
        Self(Some(positions.into()))
    }

    /// In order. `None` stands for all.
    pub fn positions(&self, namespace: &str, name: &str) -> Option<Vec<usize>> {
        let (by_object, mut found) = (self.0.as_ref()?, Vec::new());
        for (namespace, name) in [(namespace, name), (namespace, ""), ("", name), ("", "")] {
            let object = ObjectName { namespace: Str::from(namespace), name: Str::from(name) };
            found.extend(by_object.get(&object).into_iter().flatten());
        }
        found.sort_unstable();
        found.dedup();
        Some(found)
    }
}

#[cfg(test)]
mod tests {
    use kanon_value::{Value, value};

    use crate::trace::Trace;
    use crate::{Evaluation, Isolated, Origin, PolicySet, Request, Settings, Stage, compile};

    /// A traced evaluation asks every exception.
    #[test]
    fn the_index_finds_what_asking_each_exception_finds() {
        let lists = [value!(null), value!(["a"]), value!(["b", "c"]), value!(["a*"]), value!([""])];
        let filters = lists.iter().flat_map(|names| {
            lists.iter().map(move |it| value!({"resources": {"names": names, "namespaces": it}}))
        });
        let filters = Vec::from_iter(filters);
        let pairs = filters.iter().zip(filters.iter().cycle().skip(7));
        let blocks = pairs.flat_map(|(a, b)| {
            [value!({"any": [a]}), value!({"any": [a, b]}), value!({"all": [a, b]})]
        });
        let exception = |(number, block): (usize, Value)| {
            value!({"apiVersion": "kyverno.io/v2", "kind": "PolicyException",
                "metadata": {"name": format!("e{number}"), "namespace": "n"},
                "spec": {"exceptions": [{"policyName": "p", "ruleNames": ["r"]}], "match": block}})
        };
        let policy = value!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "p"},
            "spec": {"rules": [{"name": "r", "match": {"resources": {"kinds": ["*"]}}, "validate": {"deny": {}}}]}});
        let documents = blocks.enumerate().map(exception).chain([policy]);
        let set: PolicySet = documents.map(|it| compile(&it).unwrap().unwrap()).collect();
        let (environment, settings, mut found) = (Isolated::default(), Settings::default(), 0);
        for (kind, key) in [("Pod", "name"), ("Pod", "generateName"), ("Namespace", "name")] {
            for (namespace, name) in [("a", "a"), ("b", "a"), ("ab", "c"), ("", "b"), ("z", "")] {
                let object = value!({"apiVersion": "v1", "kind": kind, "metadata": {"namespace": namespace, key: name}});
                let request = Request::create(Origin::Scan, object, "objects");
                let exceptions = |mut evaluation: Evaluation<'_>| {
                    evaluation.run(Stage::Validate, |_| true)[0].rules[0].exceptions.clone()
                };
                let evaluation = || Evaluation::new(&set, &request, &environment, &settings);
                let indexed = exceptions(evaluation());
                assert_eq!(indexed, exceptions(evaluation().traced(&Trace::default())));
                found += indexed.len();
            }
        }
        assert!(found > 100);
    }
}
