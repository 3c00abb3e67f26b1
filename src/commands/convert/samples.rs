//! The requests on which a policy and its conversion are compared.

use std::collections::BTreeSet;

use kanon_advisor::convert::Conversion;
use kanon_engine::{ObjectName, Operation, Payload, Policy, PolicySet};
use kanon_offline::runner::Runner;
use kanon_offline::world::{Network, World};
use kanon_value::Value;

use super::{Args, Checked};
use crate::commands::test::{Fixture, Reach, Suite, find_suites};
use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::load::{Place, resources};

/// Resources that share a user, values and namespaces.
struct Group {
    runner: Runner,
    objects: Vec<Value>,
    operations: BTreeSet<Option<Operation>>,
}

pub struct Samples(Vec<Group>);

impl Group {
    fn of_files(args: &Args, crds: &[Value]) -> Result<Self> {
        let mut world = World::new(Network::new(false, Default::default()));
        world.add_crds(crds.to_vec());
        let documents = resources::find(&args.resources, &args.folders, &mut world)?;
        let objects = documents.into_iter().map(|document| document.value).collect();
        Ok(Self {
            runner: Runner::new(PolicySet::from_iter([]), world),
            objects,
            operations: [None].into(),
        })
    }

    fn of_suite(suite: &Suite, warnings: &mut Vec<Diagnostic>) -> Result<Self> {
        let Fixture { runner, triggers, .. } = Fixture::load(suite, Reach::Services, warnings)?;
        let resources =
            triggers.into_iter().filter(|subject| subject.payload == Payload::Kubernetes);
        let operations =
            suite.expectations.iter().map(|expectation| expectation.operation).collect();
        Ok(Self { runner, objects: resources.map(|subject| subject.object).collect(), operations })
    }
}

impl Samples {
    pub fn load(args: &Args, crds: &[Value], warnings: &mut Vec<Diagnostic>) -> Result<Self> {
        let mut groups = Vec::new();
        if !args.resources.is_empty() {
            groups.push(Group::of_files(args, crds)?);
        }
        for place in args.tests.iter().map(Place::new) {
            let suites = find_suites(std::slice::from_ref(&place), "kyverno-test.yaml".as_ref())?;
            if suites.is_empty() {
                return Err(Failure::new(format!("{place} holds no test file")));
            }
            groups.extend(Failure::gather(
                suites.iter().map(|suite| Group::of_suite(suite, warnings)),
            )?);
        }
        Ok(Self(groups))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn compare(&self, policy: &Policy, conversion: &Conversion) -> Result<Vec<Checked>> {
        let mut checked = Vec::new();
        for Group { runner, objects, operations } in &self.0 {
            for object in objects {
                for operation in operations {
                    let request = runner.request_for(policy, object, *operation)?;
                    checked.extend(conversion.compare(&request).into_iter().map(|comparison| {
                        Checked {
                            resource: format!(
                                "{}/{}",
                                object.str_at(&["kind"]),
                                ObjectName::of(object)
                            ),
                            operation: request.operation.as_str(),
                            comparison,
                        }
                    }));
                }
            }
        }
        Ok(checked)
    }
}
