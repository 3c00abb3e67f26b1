use std::time::Duration;

const FIRST: Duration = Duration::from_millis(100);

/// The pause after `failures` failures in a row: it doubles up to `longest`, less up to a fifth so
/// that replicas do not retry in step.
pub fn pause(failures: u32, longest: Duration) -> Duration {
    let doubled = FIRST.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
    doubled.min(longest).mul_f64(1.0 - fastrand::f64() / 5.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_limit() {
        let longest = Duration::from_secs(5);
        for (failures, millis) in [(1, 100), (2, 200), (4, 800), (7, 5000), (u32::MAX, 5000)] {
            let found = pause(failures, longest).as_millis();
            assert!((millis * 4 / 5..=millis).contains(&found), "{failures}: {found}");
        }
    }
}
