//! The status of a PolicyException of either API group.

use jiff::Timestamp;
use kanon_value::Str;

records! {
    /// When the exception ends, and what admission has used it for.
    pub struct ExceptionStatus {
        /// From expiresAt or the label cleanup.kyverno.io/ttl.
        pub expires_at: Option<Timestamp>,
        /// Whether that time has passed.
        pub expired: Option<bool>,
        /// Since when uses are noted here.
        pub observed_since: Option<Timestamp>,
        /// When it last applied to a request that was admitted.
        pub last_used: Option<Timestamp>,
        /// What a rule would have objected to at its latest admission, the most recent first.
        pub needed_by: Vec<ExceptionNeed>,
    }

    /// A workload that was admitted only because of the exception.
    pub struct ExceptionNeed {
        /// Its kind, namespace and name, after the operation if that was DELETE or CONNECT.
        pub workload: Str,
        /// The policy, and its rule if it has any.
        pub rule: Str,
        /// When that was.
        pub time: Option<Timestamp>,
    }
}
