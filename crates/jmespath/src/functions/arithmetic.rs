//! Arithmetic on numbers, and on strings that are quantities or durations.

use Operand::{Duration, Number, Resource};
use kanon_value::{Quantity, Value, duration, go};

use super::{ANY, ARRAY, Arguments, Function, NUMBER, Outcome, Type, number};

const MISMATCH: &str = "Types mismatch";
const BY_ZERO: &str = "Zero divisor passed";
const NOT_WHOLE: &str = "Non-integer argument(s) passed for modulo";
const TOO_LARGE: &str = "the result is out of range";

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("abs", &[NUMBER], Type::Number, "the number without its sign", |it| {
        number(it.number(0).abs())
    })
    .standard(),
    Function::new("ceil", &[NUMBER], Type::Number, "the number rounded up", |it| {
        number(it.number(0).ceil())
    })
    .standard(),
    Function::new("floor", &[NUMBER], Type::Number, "the number rounded down", |it| {
        number(it.number(0).floor())
    })
    .standard(),
    Function::new(
        "avg",
        &[&[Type::Numbers]],
        Type::Number,
        "the mean, or null if there are no numbers",
        average,
    )
    .standard(),
    Function::new(
        "add",
        &[ANY, ANY],
        Type::Any,
        "the sum of two numbers, two quantities or two durations",
        |it| binary(it, add),
    ),
    Function::new(
        "sum",
        &[ARRAY],
        Type::Any,
        "the sum of one or more numbers, quantities or durations",
        sum,
    ),
    Function::new(
        "subtract",
        &[ANY, ANY],
        Type::Any,
        "the difference of two numbers, two quantities or two durations",
        |it| binary(it, subtract),
    ),
    Function::new(
        "multiply",
        &[ANY, ANY],
        Type::Any,
        "a number, quantity or duration times a number",
        |it| binary(it, multiply),
    ),
    Function::new(
        "divide",
        &[ANY, ANY],
        Type::Any,
        "a number, quantity or duration divided by a number or by another of its kind",
        |it| binary(it, divide),
    ),
    Function::new(
        "modulo",
        &[ANY, ANY],
        Type::Any,
        "the remainder of two whole numbers, two whole quantities or two durations",
        |it| binary(it, modulo),
    ),
    Function::new(
        "round",
        &[NUMBER, NUMBER],
        Type::Number,
        "the number rounded to n decimal places",
        round,
    ),
];

#[derive(Clone, Copy)]
enum Operand {
    Number(f64),
    Resource(Quantity),
    /// Nanoseconds.
    Duration(i64),
}

type Calculated = Result<Operand, &'static str>;

/// A text that could be either, such as `5m`, is a quantity.
fn operand(value: &Value) -> Calculated {
    let from_text = |text: &str| {
        text.parse().map(Resource).ok().or_else(|| duration::parse(text).map(Duration).ok())
    };
    value.as_f64().map(Number).or_else(|| from_text(value.as_str()?)).ok_or("invalid operand")
}

fn calculate(
    arguments: &Arguments<'_>,
    left: &Value,
    right: &Value,
    operation: fn(Operand, Operand) -> Calculated,
) -> Outcome {
    let result = operand(left).and_then(|left| operation(left, operand(right)?));
    match result.map_err(|cause| arguments.error(cause))? {
        Number(result) => number(result),
        Resource(result) => Ok(result.to_string().into()),
        Duration(result) => Ok(duration::format(result).into()),
    }
}

fn binary(arguments: &Arguments<'_>, operation: fn(Operand, Operand) -> Calculated) -> Outcome {
    calculate(arguments, arguments.value(0), arguments.value(1), operation)
}

fn sum(arguments: &Arguments<'_>) -> Outcome {
    let Some((first, rest)) = arguments.list(0).split_first() else {
        return Err(arguments.error("at least one element in the array is required"));
    };
    rest.iter().try_fold(first.clone(), |total, next| calculate(arguments, &total, next, add))
}

fn add(left: Operand, right: Operand) -> Calculated {
    match (left, right) {
        (Number(left), Number(right)) => Ok(Number(left + right)),
        (Resource(left), Resource(right)) => Ok(Resource(left + right)),
        (Duration(left), Duration(right)) => left.checked_add(right).map(Duration).ok_or(TOO_LARGE),
        _ => Err(MISMATCH),
    }
}

fn subtract(left: Operand, right: Operand) -> Calculated {
    match right {
        Number(right) => add(left, Number(-right)),
        Resource(right) => add(left, Resource(-right)),
        Duration(right) => add(left, Duration(right.checked_neg().ok_or(TOO_LARGE)?)),
    }
}

fn multiply(left: Operand, right: Operand) -> Calculated {
    match (left, right) {
        (Number(left), Number(right)) => Ok(Number(left * right)),
        (Resource(amount), Number(factor)) | (Number(factor), Resource(amount)) => {
            Ok(Resource(amount * as_quantity(factor)?))
        }
        (Duration(length), Number(factor)) | (Number(factor), Duration(length)) => {
            from_seconds(seconds(length) * factor)
        }
        _ => Err(MISMATCH),
    }
}

fn divide(left: Operand, right: Operand) -> Calculated {
    let ratio = |left: f64, right: f64| if right == 0.0 { Err(BY_ZERO) } else { Ok(left / right) };
    match (left, right) {
        (Number(left), Number(right)) => ratio(left, right).map(Number),
        (Resource(left), Resource(right)) => ratio(left.as_f64(), right.as_f64()).map(Number),
        (Duration(left), Duration(right)) => ratio(seconds(left), seconds(right)).map(Number),
        (Duration(left), Number(right)) => from_seconds(ratio(seconds(left), right)?),
        (Resource(_), Number(0.0)) => Err(BY_ZERO),
        (Resource(left), Number(right)) => {
            left.checked_div(as_quantity(right)?).map(Resource).ok_or(TOO_LARGE)
        }
        _ => Err(MISMATCH),
    }
}

fn modulo(left: Operand, right: Operand) -> Calculated {
    let whole = |number: f64| Value::Float(number).as_i64().ok_or(NOT_WHOLE);
    let remainder = |left: i64, right: i64| {
        if right == 0 { Err(BY_ZERO) } else { Ok(left.wrapping_rem(right)) }
    };
    match (left, right) {
        (Number(left), Number(right)) => Ok(Number(remainder(whole(left)?, whole(right)?)? as f64)),
        (Duration(left), Duration(right)) => remainder(left, right).map(Duration),
        (Resource(left), Resource(right)) => {
            Ok(Resource(left.with_value(remainder(whole(left.as_f64())?, whole(right.as_f64())?)?)))
        }
        _ => Err(MISMATCH),
    }
}

fn as_quantity(number: f64) -> Result<Quantity, &'static str> {
    go::format_float(number).parse().map_err(|_| TOO_LARGE)
}

fn seconds(nanoseconds: i64) -> f64 {
    (nanoseconds / 1_000_000_000) as f64 + (nanoseconds % 1_000_000_000) as f64 / 1e9
}

fn from_seconds(seconds: f64) -> Calculated {
    Value::Float((seconds * 1e9).trunc()).as_i64().map(Duration).ok_or(TOO_LARGE)
}

fn average(arguments: &Arguments<'_>) -> Outcome {
    match arguments.list(0) {
        [] => Ok(Value::Null),
        items => number(items.iter().filter_map(Value::as_f64).sum::<f64>() / items.len() as f64),
    }
}

fn round(arguments: &Arguments<'_>) -> Outcome {
    let shift = match arguments.value(1).as_i64() {
        None => return Err(arguments.error("Non-integer argument(s) passed for round off")),
        Some(..0) => return Err(arguments.error("argument #2 is out of bounds")),
        Some(places) => 10f64.powf(places as f64),
    };
    number((arguments.number(0) * shift).round() / shift)
}
