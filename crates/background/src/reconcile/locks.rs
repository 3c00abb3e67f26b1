//! Serialises the work for each policy and trigger.

use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use tokio::sync::Notify;

use crate::rules::{PolicyRef, Task};

#[derive(Default)]
pub struct Locks {
    held: Mutex<FxHashSet<Task>>,
    released: Notify,
}

pub struct Lock<'a>(&'a Locks, Task);

impl Locks {
    pub fn try_lock(&self, task: &Task) -> Option<Lock<'_>> {
        let is_free = self.held.lock().insert(task.clone());
        is_free.then(|| Lock(self, task.clone()))
    }

    pub async fn lock(&self, task: &Task) -> Lock<'_> {
        loop {
            let released = self.released.notified();
            match self.try_lock(task) {
                Some(lock) => return lock,
                None => released.await,
            }
        }
    }

    pub fn held_for(&self, policy: &PolicyRef) -> Vec<Task> {
        self.held.lock().iter().filter(|task| task.policy == *policy).cloned().collect()
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        self.0.held.lock().remove(&self.1);
        self.0.released.notify_waiters();
    }
}
