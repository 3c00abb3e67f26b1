//! Divides the container's memory limit among everything that grows with what users send.

/// More than this is of no use to the budgets. Without a limit, Kubernetes reports the node's memory.
const LARGEST_LIMIT: usize = 4 << 30;
/// What a process's evaluations must have for each heavy one that runs at a time.
const HEAVY_EVALUATION: usize = 28 << 20;

/// In bytes. What they leave of the limit is for the program, the policies and the Namespaces.
#[derive(Clone, Copy, Debug)]
pub struct Budgets {
    /// Large reviews that are being read.
    pub bodies: usize,
    /// Ordinary reviews that wait for a thread or a lookup.
    pub reviews: usize,
    /// Large reviews, pages of lists and other objects that are being worked on.
    pub objects: usize,
    /// What evaluations build and look up.
    pub evaluations: usize,
    /// The ConfigMaps that are labelled for caching.
    pub config_maps: usize,
    /// All GlobalContextEntries. Less would not hold a real cluster's Ingresses.
    pub global_context: usize,
    /// Events and results that wait to be written.
    pub queues: usize,
    /// Decision records and kept requests that wait to be stored.
    pub decisions: usize,
}

impl Budgets {
    pub fn within(limit: usize) -> Self {
        let part = limit.min(LARGEST_LIMIT) / 32;
        Self {
            bodies: 2 * part,
            reviews: 2 * part,
            objects: 9 * part,
            evaluations: 7 * part,
            config_maps: part,
            global_context: 4 * part,
            queues: 2 * part,
            decisions: part,
        }
    }

    /// How many evaluations may hold [`Self::for_one_evaluation`] at a time.
    pub fn heavy_evaluations(&self) -> usize {
        (self.for_heavy_evaluations() / HEAVY_EVALUATION).clamp(1, 4)
    }

    pub fn for_one_evaluation(&self) -> usize {
        self.for_heavy_evaluations() / self.heavy_evaluations()
    }

    pub fn for_heavy_evaluations(&self) -> usize {
        self.evaluations / 4 * 3
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_budgets_leave_an_eighth_of_any_limit() {
        for limit in [64 << 20, 128 << 20, 384 << 20, 1 << 30, 64 << 30] {
            let budgets = Budgets::within(limit);
            let Budgets { bodies, reviews, objects, evaluations, queues, .. } = budgets;
            let caches = budgets.config_maps + budgets.global_context;
            let queues = queues + budgets.decisions;
            assert!(bodies + reviews + objects + evaluations + caches + queues <= limit / 8 * 7);
            assert!(budgets.for_one_evaluation() * budgets.heavy_evaluations() < evaluations);
        }
    }
}
