//! Kubernetes' resource quantities, such as `100m`, `1.5Gi` or `12e6`.

use std::cmp::Ordering;
use std::fmt;
use std::ops::{Add, Mul, Neg, Sub};
use std::str::FromStr;

use crate::scan::take_while;

/// A mantissa stays below this, so that adding two cannot overflow. Further digits are rounded.
const MANTISSA_LIMIT: u128 = 10u128.pow(37);
const NANO: i64 = -9;
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    #[error(
        "quantities must match the regular expression '^([+-]?[0-9.]+)([eEinumkKMGTP]*[-+]?[0-9]*)$'"
    )]
    Format,
    #[error("unable to parse numeric part of quantity")]
    Number,
    #[error("unable to parse quantity's suffix")]
    Suffix,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Notation {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

/// An exact decimal number that remembers its notation. Equality and order ignore the notation.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    mantissa: i128,
    exponent: i64,
    notation: Notation,
    /// Kubernetes holds this one as a big decimal, and then never reports it as an integer.
    wide: bool,
}

impl Quantity {
    /// -1, 0 or 1.
    pub fn sign(&self) -> i64 {
        self.mantissa.signum() as i64
    }

    /// As Kubernetes' `AsInt64`: `None` when too large or written with a fraction, even `1000m`.
    pub fn as_i64(&self) -> Option<i64> {
        if self.wide || self.exponent < 0 {
            return None;
        }
        i64::try_from(self.mantissa_at(0)?).ok()
    }

    pub fn as_f64(&self) -> f64 {
        let power = match self.exponent.unsigned_abs() {
            small @ ..=22 => 10u128.pow(small as u32) as f64,
            large => format!("1e{large}").parse().unwrap_or(f64::INFINITY),
        };
        match self.mantissa {
            0 => 0.0,
            mantissa => mantissa as f64 * if self.exponent < 0 { 1.0 / power } else { power },
        }
    }

    /// The integer `number`, in this quantity's notation.
    #[must_use]
    pub fn with_value(&self, number: i64) -> Self {
        Self { notation: self.notation, ..number.into() }
    }

    /// The quotient, cut off at the finer of the two precisions. `None` if `divisor` is zero or
    /// the quotient has too many digits.
    pub fn checked_div(self, divisor: Self) -> Option<Self> {
        let exponent = self.exponent.min(divisor.exponent);
        let shift = self.exponent - divisor.exponent - exponent;
        let dividend = scale_up(self.mantissa, shift.max(0))?;
        let mantissa = dividend.checked_div(scale_up(divisor.mantissa, (-shift).max(0))?)?;
        Some(Self { mantissa, exponent, wide: true, ..self })
    }

    /// The mantissa that goes with `exponent`, rounded away from zero. `None` if it is too long.
    fn mantissa_at(&self, exponent: i64) -> Option<i128> {
        let dropped = exponent - self.exponent;
        if dropped <= 0 {
            return scale_up(self.mantissa, -dropped);
        }
        let unit = 10u128.pow(dropped.min(38) as u32);
        Some(self.mantissa.unsigned_abs().div_ceil(unit) as i128 * self.mantissa.signum())
    }

    /// Written with the exponent nearest to `exponent` at which the mantissa fits.
    fn rescaled(self, exponent: i64) -> Self {
        let exponent = exponent.max(self.finest_exponent());
        Self { mantissa: self.mantissa_at(exponent).unwrap_or_default(), exponent, ..self }
    }

    fn finest_exponent(&self) -> i64 {
        let log = self.mantissa.unsigned_abs().checked_ilog10();
        log.map_or(i64::MIN, |log| self.exponent + i64::from(log) - 36)
    }

    /// The value as a whole number, if it is one and fits.
    fn whole(&self) -> Option<i128> {
        let mantissa = self.mantissa_at(0)?;
        (Self { mantissa, exponent: 0, ..*self } == *self).then_some(mantissa)
    }

    /// What Kubernetes makes of text that does not fit its 64-bit form.
    fn widened(self) -> Self {
        let wide = Self { wide: true, ..self.rescaled(NANO) };
        match wide.notation {
            Notation::Binary if wide > i64::MAX.into() => {
                Self { wide: true, ..wide.with_value(i64::MAX) }
            }
            Notation::Binary if wide.mantissa > 0 && wide < 1.into() => {
                Self { notation: Notation::Decimal, ..wide }
            }
            _ => wide,
        }
    }
}

fn scale_up(mantissa: i128, digits: i64) -> Option<i128> {
    if mantissa == 0 {
        return Some(0);
    }
    let scaled = mantissa.checked_mul(10i128.checked_pow(u32::try_from(digits).ok()?)?)?;
    (scaled.unsigned_abs() <= MANTISSA_LIMIT).then_some(scaled)
}

/// The notation that `suffix` selects, and its power of ten or, if binary, of two.
fn parse_suffix(suffix: &str) -> Result<(Notation, i64), QuantityError> {
    let position = |table: &[&str]| table.iter().position(|known| *known == suffix);
    if let Some(index) = position(&DECIMAL_SUFFIXES) {
        return Ok((Notation::Decimal, index as i64 * 3 + NANO));
    }
    if let Some(index) = position(&BINARY_SUFFIXES) {
        return Ok((Notation::Binary, index as i64 * 10));
    }
    let number = suffix.trim_start_matches(|c| "eEinumkKMGTP".contains(c));
    if !number.strip_prefix(['+', '-']).unwrap_or(number).bytes().all(|b| b.is_ascii_digit()) {
        return Err(QuantityError::Format);
    }
    let exponent = suffix.strip_prefix(['e', 'E']).and_then(|text| text.parse::<i32>().ok());
    exponent.map(|exponent| (Notation::Exponent, exponent.into())).ok_or(QuantityError::Suffix)
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        if text.is_empty() {
            return Err(QuantityError::Format);
        }
        let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
        let whole = take_while(&mut rest, |c| c.is_ascii_digit());
        rest = rest.strip_prefix('.').unwrap_or(rest);
        let fraction = take_while(&mut rest, |c| c.is_ascii_digit());
        let (notation, power) = parse_suffix(rest)?;

        let mut quantity = Self { exponent: -(fraction.len() as i64), notation, ..Self::default() };
        let mut inexact = false;
        for digit in whole.bytes().chain(fraction.bytes()) {
            if quantity.mantissa.unsigned_abs() < MANTISSA_LIMIT / 10 {
                quantity.mantissa = quantity.mantissa * 10 + i128::from(digit - b'0');
            } else {
                quantity.exponent += 1;
                inexact |= digit != b'0';
            }
        }
        quantity.mantissa += i128::from(inexact);

        let digits = (whole.trim_start_matches('0').len().max(1) + fraction.len()) as i64;
        let narrow = if notation == Notation::Binary {
            quantity = Self { wide: false, ..quantity * Self::from(1 << power) };
            fraction.is_empty() && digits + power * 3 / 10 <= 14
        } else {
            quantity.exponent += power;
            digits <= 18 && quantity.exponent >= NANO
        };
        if !narrow {
            if whole.is_empty() && fraction.is_empty() {
                return Err(QuantityError::Number);
            }
            quantity = quantity.widened();
        }
        Ok(if text.starts_with('-') { -quantity } else { quantity })
    }
}

impl From<i64> for Quantity {
    fn from(number: i64) -> Self {
        Self { mantissa: number.into(), ..Self::default() }
    }
}

impl Neg for Quantity {
    type Output = Self;

    fn neg(self) -> Self {
        Self { mantissa: -self.mantissa, ..self }
    }
}

impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let wide = self.wide || other.wide;
        match (self.mantissa, other.mantissa) {
            (0, 0) => return Self { wide, notation: other.notation, ..self },
            (0, _) => return Self { wide, ..other },
            (_, 0) => return Self { wide, ..self },
            _ => {}
        }
        let finest = self.finest_exponent().max(other.finest_exponent());
        let exponent = self.exponent.min(other.exponent).max(finest);
        let mantissa = self.rescaled(exponent).mantissa + other.rescaled(exponent).mantissa;
        let wide = wide || i64::try_from(mantissa).is_err();
        Self { mantissa, exponent, wide, ..self }.rescaled(exponent)
    }
}

impl Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl Mul for Quantity {
    type Output = Self;

    fn mul(mut self, mut other: Self) -> Self {
        loop {
            let product = self.mantissa.checked_mul(other.mantissa);
            if let Some(mantissa) = product.filter(|it| it.unsigned_abs() < MANTISSA_LIMIT) {
                let exponent = self.exponent + other.exponent;
                return Self { mantissa, exponent, wide: true, ..self };
            }
            let shorten_self = match (self.mantissa % 10, other.mantissa % 10) {
                (0, _) => true,
                (_, 0) => false,
                _ => self.mantissa.abs() > other.mantissa.abs(),
            };
            let factor = if shorten_self { &mut self } else { &mut other };
            *factor = factor.rescaled(factor.exponent + 1);
        }
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        let exponent = self.exponent.min(other.exponent);
        match (self.mantissa_at(exponent), other.mantissa_at(exponent)) {
            (Some(left), Some(right)) => left.cmp(&right),
            (None, _) => self.mantissa.cmp(&0),
            (_, None) => 0.cmp(&other.mantissa),
        }
    }
}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Quantity {}

/// The canonical form: no fraction, and the largest suffix that loses nothing.
impl fmt::Display for Quantity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.mantissa == 0 {
            return formatter.write_str("0");
        }
        if self.notation == Notation::Binary
            && let Some(whole) = self.whole().filter(|whole| whole.abs() >= 1024)
        {
            let steps = (whole.trailing_zeros() as usize / 10).min(BINARY_SUFFIXES.len() - 1);
            let suffix = BINARY_SUFFIXES.get(steps).unwrap_or(&"");
            return write!(formatter, "{}{suffix}", whole >> (steps * 10));
        }
        let Self { mut mantissa, mut exponent, .. } = *self;
        while mantissa % 10 == 0 {
            mantissa /= 10;
            exponent += 1;
        }
        let zeros = exponent.rem_euclid(3);
        exponent -= zeros;
        write!(formatter, "{mantissa}{}", "0".repeat(zeros as usize))?;
        let index = usize::try_from((exponent - NANO) / 3).ok();
        match index.and_then(|index| DECIMAL_SUFFIXES.get(index)) {
            Some(suffix) if self.notation != Notation::Exponent || exponent == 0 => {
                formatter.write_str(suffix)
            }
            _ => write!(formatter, "e{exponent}"),
        }
    }
}
