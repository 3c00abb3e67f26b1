//! Work on all cores, with results in the order of the input.

use rayon::prelude::*;

use crate::diagnostic::Result;

/// Maps `items` with `work`, and hands each result to `consume` in order. At most `batch` results
/// exist at a time.
pub fn in_order<T: Sync, R: Send>(
    items: &[T],
    batch: usize,
    work: impl Fn(&T) -> R + Sync + Send,
    mut consume: impl FnMut(R) -> Result<()>,
) -> Result<()> {
    items
        .chunks(batch)
        .try_for_each(|batch| map(batch, &work).into_iter().try_for_each(&mut consume))
}

/// A single item is mapped on this thread, so that a small run starts no others.
pub fn map<'a, T: Sync, R: Send>(
    items: &'a [T],
    work: impl Fn(&'a T) -> R + Sync + Send,
) -> Vec<R> {
    match items {
        [] | [_] => items.iter().map(work).collect(),
        _ => items.par_iter().map(work).collect(),
    }
}

/// As [`map`], for items that take so long that each is worth a task of its own.
pub fn each<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Sync + Send) -> Vec<R> {
    match items.len() {
        0 | 1 => items.into_iter().map(work).collect(),
        _ => items.into_par_iter().with_max_len(1).map(work).collect(),
    }
}
