//! Tasks that the process cannot do without.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use tokio::task::AbortHandle;

/// Runs `task` until it ends or is aborted. If it panics the process ends, for Kubernetes to start a
/// new one: a replica that goes on without its watches would decide by old policies.
pub fn spawn(name: &'static str, task: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
    let supervised = async move {
        if AssertUnwindSafe(task).catch_unwind().await.is_err() {
            tracing::error!(task = name, "a task has crashed, so the process ends");
            std::process::exit(1);
        }
    };
    tokio::spawn(supervised).abort_handle()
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
