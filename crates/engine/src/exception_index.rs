//! Finds the exceptions of one policy that could select an object.

use std::sync::Arc;

use kanon_value::Str;
use rustc_hash::FxHashMap;

use crate::evaluation::Run;
use crate::policy::ExceptionBody;
use crate::{Exception, ObjectName};

/// Asking this few one by one is faster than a lookup.
const FEW: usize = 8;

/// An exception may have one key, in one policy's index, for so many bytes of its weight.
const WEIGHT_PER_KEY: usize = 64;

/// An empty name stands for any.
type ByName<T> = FxHashMap<Str, T>;

/// The positions of exceptions, by the namespace and then the name that they are limited to.
#[derive(Clone, Debug, Default)]
pub(crate) struct ExceptionIndex(Option<Box<ByName<ByName<Vec<usize>>>>>);

/// Each policy has its own index, so an exception that lists many objects and many policies would
/// take far more memory than it is charged for. That one is asked about every object.
pub(crate) fn keys_of(exception: &Exception) -> Box<[ObjectName]> {
    let keys = match &exception.body {
        ExceptionBody::Classic(body) => body.objects(),
        ExceptionBody::Cel(body) => body.objects(),
    };
    let fits = keys.len() * exception.policies().len() <= exception.weight / WEIGHT_PER_KEY;
    if fits { keys } else { objects(None, None) }.into()
}

/// The keys for these namespaces and names. `None` stands for any.
pub(crate) fn objects(namespaces: Option<&[Str]>, names: Option<&[Str]>) -> Vec<ObjectName> {
    let any = &[Str::default()];
    let names = names.unwrap_or(any);
    // Every pair would take more memory than the exception was charged for.
    let namespaces = namespaces.filter(|it| it.len() == 1 || names.len() == 1).unwrap_or(any);
    let pairs = namespaces.iter().flat_map(|it| names.iter().map(move |name| (it, name)));
    pairs.map(|(it, name)| ObjectName { namespace: it.clone(), name: name.clone() }).collect()
}

/// What is listed for `name` or for any. Everything, if the name is not known.
fn under<'a, T>(listed: &'a ByName<T>, name: Option<&str>) -> impl Iterator<Item = &'a T> {
    let known = name.into_iter().flat_map(|it| [it, ""]).filter_map(|it| listed.get(it));
    known.chain(name.is_none().then(|| listed.values()).into_iter().flatten())
}

impl ExceptionIndex {
    pub fn new(exceptions: &[Arc<Exception>]) -> Self {
        if exceptions.len() <= FEW {
            return Self(None);
        }
        let mut positions = ByName::<ByName<Vec<_>>>::default();
        for (position, exception) in exceptions.iter().enumerate() {
            for ObjectName { namespace, name } in exception.objects.iter().cloned() {
                positions.entry(namespace).or_default().entry(name).or_default().push(position);
            }
        }
        Self(Some(positions.into()))
    }
}

impl<'a> Run<'a> {
    /// The policy's exceptions that may select the object whose namespace and name `object` gives,
    /// in order. A trace gets them all, since it also says why each does not apply.
    pub fn exceptions_for<'n>(
        &self,
        object: impl FnOnce() -> (Option<&'n str>, Option<&'n str>),
    ) -> Vec<&'a Arc<Exception>> {
        let Some(index) = self.exception_index.0.as_ref().filter(|_| !self.tracer.is_on()) else {
            return self.exceptions.iter().collect();
        };
        let (namespace, name) = object();
        let listed = under(index, namespace).flat_map(|names| under(names, name));
        let mut positions = Vec::from_iter(listed.flatten().copied());
        positions.sort_unstable();
        positions.dedup();
        positions.into_iter().filter_map(|at| self.exceptions.get(at)).collect()
    }
}

#[cfg(test)]
mod tests {
    use kanon_value::{Value, value};

    use crate::trace::Trace;
    use crate::{
        Evaluation, Isolated, Origin, Outcome, PolicySet, Request, Settings, Stage, compile,
    };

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

    #[test]
    fn many_names_for_many_policies_are_not_indexed() {
        let keys = |policies: usize, names: usize| {
            let listed = |it| value!({"policyName": format!("p{it}"), "ruleNames": ["r"]});
            let names = Value::from_iter((0..names).map(|it| format!("n{it}")));
            let exception = value!({"apiVersion": "kyverno.io/v2", "kind": "PolicyException",
                "metadata": {"name": "e", "namespace": "n"},
                "spec": {"exceptions": Value::from_iter((0..policies).map(listed)), "match": {"any": [{"resources": {"names": names}}]}}});
            let set = PolicySet::from_iter([compile(&exception).unwrap().unwrap()]);
            set.exceptions()[0].objects.len()
        };
        assert_eq!([keys(1, 50), keys(18, 10), keys(300, 2000)], [50, 10, 1]);
    }

    const TESTS: [&str; 16] = [
        "object.metadata.name == 'a'",
        "'b' == object.metadata.name",
        "object.metadata.name in ['a', 'c']",
        "object.metadata.name in ['b', request.name]",
        "object.metadata.name in []",
        "object.metadata.name != 'a'",
        "!(object.metadata.name == 'a')",
        "object.?metadata.?name.orValue('a') == 'a'",
        "object.metadata.name.orValue('') == 'a'",
        "object.metadata.name == ''",
        "object.metadata.namespace == 'a'",
        "object.metadata.namespace in ['a', 'b']",
        "request.namespace == 'b'",
        "request.?namespace.orValue('') == 'a'",
        "object.spec.name == 'a'",
        "true",
    ];

    /// A ValidatingPolicy with an exception for each list of conditions.
    fn excepted(exceptions: impl Iterator<Item = Vec<String>>) -> PolicySet {
        let exception = |(number, conditions): (usize, Vec<String>)| {
            let named = |(at, it)| value!({"name": format!("c{at}"), "expression": it});
            let conditions = Value::from_iter(conditions.iter().enumerate().map(named));
            value!({"apiVersion": "policies.kyverno.io/v1", "kind": "PolicyException",
                "metadata": {"name": format!("e{number}"), "namespace": "n"},
                "spec": {"policyRefs": [{"kind": "ValidatingPolicy", "name": "p"}], "matchConditions": conditions}})
        };
        let rule = value!({"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": ["*"]});
        let policy = value!({"apiVersion": "policies.kyverno.io/v1", "kind": "ValidatingPolicy", "metadata": {"name": "p"},
            "spec": {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]}});
        let documents = exceptions.enumerate().map(exception).chain([policy]);
        documents.map(|it| compile(&it).unwrap().unwrap()).collect()
    }

    fn create(metadata: &Value, namespace: &str) -> Request {
        let object = value!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
        Request { namespace: namespace.into(), ..Request::create(Origin::Scan, object, "objects") }
    }

    #[test]
    fn the_index_changes_no_result_of_a_cel_exception_and_hides_no_error() {
        let requests = [
            create(&value!({"namespace": "a", "name": "a"}), "a"),
            create(&value!({"namespace": "b", "name": "c"}), "b"),
            create(&value!({"namespace": "c", "name": "b"}), "c"),
            create(&value!({"namespace": "a", "name": "z"}), "b"),
            create(&value!({"namespace": "b", "generateName": "a"}), "b"),
            create(&value!({"name": 1}), "a"),
            create(&value!({"name": "a"}), ""),
        ];
        let (environment, settings) = (Isolated::default(), Settings::default());
        let mut outcomes = Vec::new();
        for (a, b) in TESTS.iter().flat_map(|a| TESTS.map(|b| (a, b))) {
            for conditions in [
                vec![format!("{a} && {b}")],
                vec![format!("{a} || {b}")],
                vec![a.to_string(), b.to_string()],
            ] {
                let others = std::iter::repeat_n(vec!["false".into()], super::FEW);
                let set = excepted(others.chain([conditions.clone()]));
                for request in &requests {
                    let result = |mut evaluation: Evaluation<'_>| {
                        let rule = evaluation.run(Stage::Validate, |_| true)[0].rules.remove(0);
                        (rule.outcome, rule.message())
                    };
                    let evaluation = || Evaluation::new(&set, request, &environment, &settings);
                    let indexed = result(evaluation());
                    let asked = result(evaluation().traced(&Trace::default()));
                    assert_eq!(indexed, asked, "{conditions:?} on {}", request.object);
                    outcomes.push(indexed.0);
                }
            }
        }
        for outcome in [Outcome::Skip, Outcome::Fail, Outcome::Error] {
            assert!(outcomes.iter().filter(|it| **it == outcome).count() > 500, "{outcome:?}");
        }
    }

    #[test]
    fn cel_exceptions_for_other_objects_cost_no_steps() {
        let each = (0..300).map(|number| match number % 2 {
            0 => vec![format!("object.metadata.name == 'o{number}'")],
            _ => vec![format!("request.?namespace.orValue('') == 'n{number}' && true")],
        });
        let (set, mut settings) = (excepted(each), Settings::default());
        settings.limits.steps = 500;
        let outcome = |namespace, name| {
            let request = create(&value!({"namespace": namespace, "name": name}), namespace);
            let environment = Isolated::default();
            let mut evaluation = Evaluation::new(&set, &request, &environment, &settings);
            evaluation.run(Stage::Validate, |_| true)[0].rules[0].outcome
        };
        let outcomes = [outcome("n", "o298"), outcome("n299", "o"), outcome("n", "o")];
        assert_eq!(outcomes, [Outcome::Skip, Outcome::Skip, Outcome::Fail]);
    }
}
