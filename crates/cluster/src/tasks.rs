//! Tasks that the process cannot do without.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use tokio::task::{AbortHandle, JoinError};

/// Runs `task` until it ends or is aborted. If it panics the process ends, for Kubernetes to start a
/// new one: a replica that goes on without its watches would decide by old policies.
pub fn spawn(name: &'static str, task: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
    tokio::spawn(essential(name, task)).abort_handle()
}

pub async fn essential(name: &'static str, task: impl Future<Output = ()>) {
    if AssertUnwindSafe(task).catch_unwind().await.is_err() {
        tracing::error!(task = name, "a task has crashed, so the process ends");
        std::process::exit(1);
    }
}

/// Runs `work` off the async threads. A panic in it becomes one of the calling task.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(JoinError::try_into_panic) {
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
