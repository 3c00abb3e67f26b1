//! The supervisor, through which every task is started. If a task panics the process ends, for
//! Kubernetes to start a new one: a replica that went on without its watches would decide by old
//! policies. The exception is the work for one request, which no user may turn into an outage.

#![expect(clippy::disallowed_methods, reason = "this is what the other modules use instead")]

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use tokio::task::{AbortHandle, JoinError, JoinHandle, JoinSet};

/// Runs `task` until it ends or is aborted.
pub fn spawn(name: &'static str, task: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
    tokio::spawn(supervised(name, task)).abort_handle()
}

/// Tasks that can be waited for, and that are aborted when this is dropped.
#[derive(Default)]
pub struct TaskGroup(JoinSet<()>);

impl TaskGroup {
    pub fn spawn(
        &mut self,
        name: &'static str,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> AbortHandle {
        while self.0.try_join_next().is_some() {}
        self.0.spawn(supervised(name, task))
    }

    pub async fn finished(&mut self) {
        while self.0.join_next().await.is_some() {}
    }
}

async fn supervised(name: &'static str, task: impl Future<Output = ()>) {
    if AssertUnwindSafe(task).catch_unwind().await.is_err() {
        tracing::error!(task = name, "a task has crashed, so the process ends");
        std::process::exit(1);
    }
}

/// Runs `task` for one request or connection. A panic fails only that.
pub fn spawn_isolated<T: Send + 'static>(
    task: impl Future<Output = T> + Send + 'static,
) -> JoinHandle<T> {
    tokio::spawn(task)
}

/// Runs `work` for one request or object off the async threads. A panic fails only that.
pub fn blocking_isolated<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    tokio::task::spawn_blocking(work)
}

/// Runs `work` off the async threads. A panic in it becomes one of the calling task.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match blocking_isolated(work).await.map_err(JoinError::try_into_panic) {
        Ok(done) => done,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down.
        Err(Err(_)) => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    #[tokio::test]
    async fn a_panic_ends_the_process() {
        if std::env::var_os("KANON_TEST_CRASH").is_some() {
            let task = super::spawn("test", async { panic!("on purpose") });
            while !task.is_finished() {
                tokio::task::yield_now().await;
            }
            return;
        }
        let mut again = Command::new(std::env::current_exe().unwrap());
        again
            .args(["--exact", "tasks::tests::a_panic_ends_the_process"])
            .env("KANON_TEST_CRASH", "1");
        assert_eq!(again.output().unwrap().status.code(), Some(1));
    }
}
