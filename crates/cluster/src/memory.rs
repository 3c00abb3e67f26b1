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
    /// Half is for labelled ConfigMaps, and half goes to [`Self::global_context`].
    pub caches: usize,
    /// Events and results that wait to be written.
    pub queues: usize,
}

impl Budgets {
    pub fn within(limit: usize) -> Self {
        let part = limit.min(LARGEST_LIMIT) / 32;
        Self {
            bodies: 2 * part,
            reviews: 2 * part,
            objects: 9 * part,
            evaluations: 7 * part,
            caches: 2 * part,
            queues: 2 * part,
        }
    }

    /// For all GlobalContextEntries: an eighth of the limit. Their half of the caches would not hold a
    /// real cluster's Ingresses, so an administrator who makes large entries spends some of the reserve.
    pub fn global_context(&self) -> usize {
        2 * self.caches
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
            let Budgets { bodies, reviews, objects, evaluations, caches, queues } = budgets;
            let caches = caches / 2 + budgets.global_context();
            assert!(bodies + reviews + objects + evaluations + caches + queues <= limit / 8 * 7);
            assert!(budgets.for_one_evaluation() * budgets.heavy_evaluations() < evaluations);
        }
    }
}
