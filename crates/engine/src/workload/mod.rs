//! Autogen: a policy for Pods judges a workload by the Pods that it would make.
//!
//! The policy runs as it is written, once for each Pod template. Its changes to the Pod are written
//! back into the template. Exceptions see the workload itself.

mod controller_name;
mod template;

use std::cell::OnceCell;

use kanon_value::{FieldPath, Segment, Str, Value};

pub use self::controller_name::{ControllerName, CustomController};
pub use self::template::{MAX_POD_TEMPLATES, PodTemplate, TooManyTemplates};
use crate::evaluation::{Memo, PolicyOutput, Run};
use crate::patch::{self, PatchError};
use crate::trace::Event;
use crate::{Cause, Operation, Origin, Outcome, Request, RuleResult, Stage, images};

const POD_STEPS: usize = 64;

#[derive(Debug, thiserror::Error)]
pub(crate) enum WorkloadError {
    #[error(transparent)]
    TooManyTemplates(#[from] TooManyTemplates),
    #[error("the changes to the Pod and to its template conflict: {0}")]
    Conflict(#[from] PatchError),
}

/// The Pods of the current object, without and with [`crate::Reads::pod_template`].
#[derive(Default)]
pub(crate) struct Pods([OnceCell<Result<Vec<Pod>, TooManyTemplates>>; 2]);

/// What a policy sees of one template.
pub(crate) struct Pod {
    template: PodTemplate,
    /// The field of the workload's `spec` that holds the template, if it is shown in the Pod's too.
    shown: Option<Str>,
    request: Request,
    memo: Memo,
}

/// Where the Pod of a [`Run`] comes from.
#[derive(Clone, Copy)]
pub(crate) struct Owner<'a> {
    pub run: &'a Run<'a>,
    pod: &'a Pod,
}

impl<'a> Owner<'a> {
    pub fn template(self) -> &'a PodTemplate {
        &self.pod.template
    }
}

impl Pod {
    fn new(run: &Run<'_>, template: PodTemplate, shows_template: bool) -> Self {
        let shown = match template.path.segments() {
            [Segment::Key(spec), Segment::Key(key), ..] if spec == "spec" && shows_template => {
                Some(key.clone())
            }
            _ => None,
        };
        let pod_of = |workload: &Value, template: &PodTemplate| {
            let mut pod = template.pod(workload);
            if let Some(key) = &shown {
                pod.set_at(&["spec", key], workload.at(&["spec", key]).clone());
            }
            pod
        };
        let mut request = run.request.clone();
        request.object = Value::Null;
        if !run.object.is_null() {
            request.object = pod_of(run.object, &template);
        }
        let old = &run.request.old_object;
        request.old_object = Value::Null;
        if old.resolve(&template.path).is_some_and(|it| !it.is_null()) || run.object.is_null() {
            request.old_object = pod_of(old, &PodTemplate::at(old, template.path.clone()));
        } else if request.operation == Operation::Update {
            // The update adds this template.
            request.operation = Operation::Create;
        }
        Self { template, shown, request, memo: Memo::default() }
    }

    fn judge<T>(&self, workload: &Run<'_>, judge: impl FnOnce(&Run<'_>) -> T) -> T {
        let owner = Owner { run: workload, pod: self };
        let (request, memo) = (&self.request, &self.memo);
        judge(&Run { request, object: &request.object, memo, owner: Some(&owner), ..*workload })
    }

    /// Makes the changes that lead from this Pod to `after` in `workload`.
    fn write_back(&self, workload: &mut Value, after: &Value) -> Result<(), PatchError> {
        let (mut before, mut after) = (self.request.object.clone(), after.clone());
        if let Some(key) = &self.shown {
            let keys = ["spec", key.as_str()];
            let [old, new] = [&mut before, &mut after].map(|it| it.remove_at(&keys));
            if old != new {
                workload.set_at(&keys, new);
            }
        }
        let (original, changed) = (&self.template.content, self.template.changed(&before, &after));
        if let Some(current) = workload.resolve_mut(&self.template.path) {
            *current = match current == original {
                true => changed,
                false => patch::apply(current, &patch::diff(original, &changed))?,
            };
        }
        Ok(())
    }

    /// The API server refuses any change to a Job's template.
    fn is_frozen(&self) -> bool {
        let Request { origin, kind, object, old_object, .. } = &self.request;
        *origin == Origin::Admission
            && (kind.group.as_str(), kind.kind.as_str()) == ("batch", "Job")
            && ["metadata", "spec"].iter().all(|key| object.at(&[key]) == old_object.at(&[key]))
    }
}

impl<'a> Run<'a> {
    /// The run for the object that was sent, if this is one for a Pod of it.
    pub fn whole(&self) -> &Run<'a> {
        self.owner.map_or(self, |owner| owner.run)
    }

    /// The API version and kind whose schema `object` has.
    pub fn type_of<'v>(&self, object: &'v Value) -> (&'v str, &'v str) {
        match self.owner {
            Some(_) => ("v1", "Pod"),
            None => (object.str_at(&["apiVersion"]), object.str_at(&["kind"])),
        }
    }

    /// Tells the trace of a mutation, as a change to the object that was sent.
    pub fn trace_mutation(&self, before: &Value, after: &Value) {
        let whole = |object: &Value| {
            let Some(Owner { run, pod }) = self.owner else { return object.clone() };
            let mut workload = run.object.clone();
            pod.write_back(&mut workload, object).map_or_else(|_| object.clone(), |()| workload)
        };
        self.tracer.record(|| Event::Mutated { before: whole(before), after: whole(after) });
    }

    /// Runs `judge` for the Pod of the template at `path`.
    pub fn with_pod<T>(
        &self,
        path: &FieldPath,
        shows_template: bool,
        judge: impl FnOnce(&Run<'_>) -> T,
    ) -> T {
        let template = PodTemplate::at(self.subject(), path.clone());
        Pod::new(self, template, shows_template).judge(self, judge)
    }

    /// Runs `judge` for each Pod of this workload. Gives the gravest result, and all the changes.
    pub fn for_each_pod(
        &self,
        shows_template: bool,
        mut judge: impl FnMut(&Run<'_>) -> PolicyOutput,
    ) -> Result<PolicyOutput, WorkloadError> {
        let [plain, with_template] = &self.memo.pods.0;
        let pods = if shows_template { with_template } else { plain }.get_or_init(|| {
            let templates = PodTemplate::all_in(self.subject())?.into_iter();
            Ok(templates.map(|template| Pod::new(self, template, shows_template)).collect())
        });
        let pods = pods.as_ref().map_err(|error| *error)?;
        if pods.is_empty() {
            self.tracer.record(|| Event::NoResult("the object has no Pod template"));
        }
        let (mut output, mut pending) = (PolicyOutput::default(), Vec::new());
        for pod in pods.iter().take_while(|_| self.budget.spend(POD_STEPS).is_ok()) {
            if self.stage == Stage::Mutate && pod.is_frozen() {
                self.tracer.record(|| Event::NoResult("a Job's Pod template cannot be changed"));
                continue;
            }
            self.tracer.record(|| Event::PodTemplate(pod.template.clone()));
            let PolicyOutput { mut rules, patched } = pod.judge(self, &mut judge);
            if let Some(after) = patched {
                let _ = self.budget.hold(crate::budget::growth(&pod.request.object, &after));
                pod.write_back(output.patched.get_or_insert_with(|| self.object.clone()), &after)?;
            }
            for result in rules.iter_mut().filter(|it| pods.len() > 1 && gravity(it) > 1) {
                result
                    .properties
                    .push(("podTemplate".into(), pod.template.path.to_string().into()));
            }
            // A later policy may verify these images, so they must not hide another failure.
            let is_pending = |it: &mut RuleResult| {
                matches!(it.cause, Cause::Image(images::Cause::Required { .. }))
            };
            pending.extend(rules.extract_if(.., is_pending));
            if rules.iter().map(gravity).max() > output.rules.iter().map(gravity).max() {
                output.rules = rules;
            }
        }
        output.rules.retain(|result| pending.is_empty() || gravity(result) > 1);
        output.rules.append(&mut pending);
        Ok(output)
    }
}

/// Sorts results by how surely they refuse a request.
fn gravity(result: &RuleResult) -> u8 {
    match result.outcome {
        Outcome::Skip => 0,
        Outcome::Pass => 1,
        Outcome::Error if result.is_outage() => 2,
        Outcome::Error => 3,
        Outcome::Warn | Outcome::Fail => 4,
    }
}
