//! All that was compared, and whether it shows that nothing would change.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kanon_value::Str;
use serde::Serialize;

use crate::differences::Difference;
use crate::{
    AdmissionComparison, Cause, ChartValues, Finding, Generated, Kyverno, Obstacle,
    ReportComparison, Tally, obstacles,
};

/// With more than one result in this many left out, the rest say too little.
const MOST_LEFT_OUT: usize = 10;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    pub time: Timestamp,
    /// The API server's address, and the image of its admission controller.
    pub cluster: Option<String>,
    pub image: Option<Str>,
    pub policies: usize,
    pub reports: Option<ReportComparison>,
    pub admission: Option<AdmissionComparison>,
    pub generated: Option<Generated>,
    pub values: Option<ChartValues>,
    pub obstacles: Vec<Obstacle>,
    /// The deliberate differences that these policies can meet.
    pub differences: Vec<Reachable>,
    pub conclusion: Conclusion,
}

#[derive(Serialize)]
pub struct Reachable {
    #[serde(flatten)]
    pub difference: Difference,
    pub policies: Vec<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Conclusion {
    /// Of results and requests together.
    pub same: usize,
    pub compared: usize,
    /// The stale and the unchecked.
    pub left_out: usize,
    /// Whether nothing would change but what was accepted.
    pub switch: bool,
    /// Why not.
    pub reasons: Vec<String>,
    pub accepted: Vec<Str>,
}

impl Comparison {
    /// What the policies and flags show by themselves.
    pub fn new(kyverno: &Kyverno) -> Self {
        let mut reachable = BTreeMap::<Str, Reachable>::new();
        for policy in kyverno.snapshot.set.policies() {
            for difference in kyverno.differences_met_by(policy) {
                let entry = reachable.entry(difference.name.clone());
                entry
                    .or_insert(Reachable { difference, policies: Vec::new() })
                    .policies
                    .push(policy.name().to_string());
            }
        }
        let admission = kyverno.deployments.get("admission-controller");
        Self {
            time: Timestamp::from_second(kyverno.world.now.as_second()).unwrap_or_default(),
            cluster: kyverno.cluster().map(|it| it.connection().lookups.client().server().into()),
            image: admission.map(|it| crate::installation::container(it).str_at(&["image"]).into()),
            policies: kyverno.snapshot.set.policies().len(),
            reports: None,
            admission: None,
            generated: None,
            values: None,
            obstacles: obstacles::of_policies(kyverno)
                .chain(obstacles::of_flags(kyverno))
                .collect(),
            differences: reachable.into_values().collect(),
            conclusion: Conclusion::default(),
        }
    }

    fn parts(&self) -> impl Iterator<Item = (&'static str, Tally, &[Finding])> {
        let reports = self.reports.iter().map(|it| ("results", it.results, it.findings.as_slice()));
        reports.chain(
            self.admission.iter().map(|it| ("requests", it.requests, it.findings.as_slice())),
        )
    }

    /// Call it once all parts are there. The deliberate differences in `accepted` do not stand in the way.
    pub fn conclude(&mut self, accepted: &[Str], unreadable_lines: usize) {
        self.obstacles.extend(self.values.iter_mut().flat_map(|it| it.refused.drain(..)));
        let findings = || self.parts().flat_map(|(.., findings)| findings);
        let count =
            |wanted: &dyn Fn(&Cause) -> bool| findings().filter(|it| wanted(&it.cause)).count();
        let generated = self.generated.as_ref();
        let is_open =
            |cause: &Cause| matches!(cause, Cause::Deliberate(name) if !accepted.contains(name));
        let counts = [
            ("unexplained differences", count(&|it| matches!(it, Cause::Unexplained(_)))),
            ("deliberate differences that you have not accepted", count(&is_open)),
            ("things that kanon would not accept", self.obstacles.len()),
            ("generated objects that would change", generated.map_or(0, |it| it.changes.len())),
            (
                "generate policies that could not be checked",
                generated.map_or(0, |it| it.unchecked.len()),
            ),
            ("parts of the logs that could not be read", unreadable_lines),
        ];
        let counts = counts.iter().filter(|(_, count)| *count > 0);
        let mut reasons = Vec::from_iter(counts.map(|(what, count)| format!("{what}: {count}")));
        if self.admission.as_ref().is_some_and(|it| it.has_shadow && it.shadowed == 0) {
            reasons.push("the shadow has a record of none of these requests".into());
        }
        for (unit, tally, _) in self.parts() {
            let left_out = tally.total() - tally.compared();
            if tally.compared() == 0 {
                reasons.push(format!("no {unit} to compare"));
            } else if left_out * MOST_LEFT_OUT > tally.total() {
                reasons.push(format!(
                    "{unit} that could not be compared: {left_out} of {}",
                    tally.total()
                ));
            }
        }
        self.conclusion = Conclusion {
            same: self.parts().map(|(_, tally, _)| tally.same).sum(),
            compared: self.parts().map(|(_, tally, _)| tally.compared()).sum(),
            left_out: self.parts().map(|(_, tally, _)| tally.total() - tally.compared()).sum(),
            switch: reasons.is_empty(),
            reasons,
            accepted: accepted.to_vec(),
        };
    }
}
