//! Reconciles the triggers that a resync or a watch has queued.

use kanon_cluster::failure::Failure;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::memory::JobMemory;
use crate::plan::Progress;
use crate::reconcile::{Context, Job, trigger};
use crate::rules::{Rule, Task};

pub async fn run(context: &Context) {
    let unfinished = Mutex::default();
    let queue = context.watches.triggers();
    queue.run(context.settings.workers, |task| reconcile(context, task, &unfinished)).await;
}

async fn reconcile(
    context: &Context,
    task: Task,
    unfinished: &Mutex<FxHashMap<Task, Progress>>,
) -> Result<(), Failure> {
    let task = &task;
    let _lock = context.locks.lock(task).await;
    let snapshot = &*context.cluster.snapshot();
    let mut progress = unfinished.lock().remove(task).unwrap_or_default();
    let reasons = context.index().take_reasons(task);
    let trigger = context.index().get(task).map(|record| record.trigger.clone());
    let (Some(trigger), Some(policy)) = (&trigger, task.policy.find(snapshot)) else {
        context.index().untrack_all(task);
        return Ok(());
    };
    let memory = &JobMemory::new(&context.cluster, task.namespace.clone());
    let job = Job { context, task, snapshot, policy, trigger, memory, depth: 0 };
    let rules = Rule::all(policy, task.policy.stage());
    match trigger::reconcile(&job, rules, reasons, &mut progress).await {
        Err(error) if error.should_give_up(context.watches.triggers().failures(task)) => {
            tracing::error!(policy = %policy.name(), trigger = %trigger.name, %error, "giving up until the next resync");
            Ok(())
        }
        Err(failure) => {
            context.index().schedule(task, trigger, reasons);
            unfinished.lock().insert(task.clone(), progress);
            Err(failure)
        }
        Ok(()) => Ok(()),
    }
}
