use kanon_value::{Str, Value};

enumerations! {
    /// How a condition compares its key with its value.
    pub enum ConditionOperator {
        Equals = "Equals",
        NotEquals = "NotEquals",
        In = "In",
        NotIn = "NotIn",
        AnyIn = "AnyIn",
        AllIn = "AllIn",
        AnyNotIn = "AnyNotIn",
        AllNotIn = "AllNotIn",
        GreaterThan = "GreaterThan",
        GreaterThanOrEquals = "GreaterThanOrEquals",
        LessThan = "LessThan",
        LessThanOrEquals = "LessThanOrEquals",
        DurationGreaterThan = "DurationGreaterThan",
        DurationGreaterThanOrEquals = "DurationGreaterThanOrEquals",
        DurationLessThan = "DurationLessThan",
        DurationLessThanOrEquals = "DurationLessThanOrEquals",
    }
}

records! {
    /// Conditions. If both lists are given, both must hold.
    pub struct AnyAllConditions {
        /// At least one of these must hold.
        pub any: Vec<Condition>,
        /// Each of these must hold.
        pub all: Vec<Condition>,
    }

    /// Compares two values, which may use variables.
    pub struct Condition {
        /// The left side.
        pub key: Option<Value>,
        /// The comparison.
        pub operator: Option<ConditionOperator>,
        /// The right side.
        pub value: Option<Value>,
        /// Added to the result's message.
        pub message: Str,
    }
}
