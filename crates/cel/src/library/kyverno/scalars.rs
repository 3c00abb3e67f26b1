//! Hashes, random text, rounding, time, and service accounts.

use aws_lc_rs::digest::{self, Algorithm};
use kanon_value::re2;
use md5::{Digest, Md5};

use crate::library::{Call, Function, function};
use crate::val::{Instant, Outcome, Val};
use crate::{Effect, EvalError, Type};

pub(crate) const SERVICE_ACCOUNT: &str = "user.ServiceAccount";

pub(crate) const FUNCTIONS: &[Function] = &[
    function("md5|hash.md5(string) string", |call| {
        call.charge(16 + call.value(0).weight())?;
        call.string(&hex::encode(Md5::digest(call.str(0)?)))
    }),
    function("sha1|hash.sha1(string) string", |call| sha(call, &digest::SHA1_FOR_LEGACY_USE_ONLY)),
    function("sha256|hash.sha256(string) string", |call| sha(call, &digest::SHA256)),
    function("random|random.random() string", |call| random(call, "[0-9a-z]{8}"))
        .with_effect(Effect::Random),
    function("random|random.random(string) string", |call| random(call, call.str(0)?))
        .with_effect(Effect::Random),
    function("math.round(double, int) double", |call| {
        let shift = 10f64.powf(call.int(1)? as f64);
        Ok(Val::Double((call.double(0)? * shift).round() / shift))
    }),
    function("time.now() timestamp", |call| {
        Instant::from_nanoseconds(call.host.now().as_nanosecond()).map(Val::Timestamp)
    })
    .with_effect(Effect::Clock),
    function("time.truncate(timestamp, duration) timestamp", |call| {
        // Go counts multiples from year 1, which makes weeks start on Monday.
        let (instant, unit) = (call.instant(0)?, i128::from(call.duration(1)?.max(1)));
        instant
            .plus(-((instant.nanoseconds() - Instant::ZERO.nanoseconds()) % unit))
            .map(Val::Timestamp)
    }),
    function("time.toCron(timestamp) string", |call| {
        let time = call.instant(0)?.civil()?;
        let weekday = time.weekday().to_sunday_zero_offset();
        call.string(&format!(
            "{} {} {} {} {weekday}",
            time.minute(),
            time.hour(),
            time.day(),
            time.month()
        ))
    }),
    function("parseServiceAccount|user.parseServiceAccount(string) user.ServiceAccount", |call| {
        let account = call.str(0)?.strip_prefix("system:serviceaccount:");
        let (namespace, name) =
            account.and_then(|account| account.split_once(':')).unwrap_or_default();
        call.record_of(
            SERVICE_ACCOUNT,
            &[("Name", Val::String(name)), ("Namespace", Val::String(namespace))],
        )
    }),
];

pub(crate) fn service_account_type() -> Type {
    Type::zeroed_object(SERVICE_ACCOUNT, [("Name", Type::String), ("Namespace", Type::String)])
}

fn sha<'a>(call: &Call<'_, 'a>, algorithm: &'static Algorithm) -> Outcome<'a> {
    call.charge(16 + call.value(0).weight())?;
    call.string(&hex::encode(digest::digest(algorithm, call.str(0)?.as_bytes())))
}

fn random<'a>(call: &Call<'_, 'a>, pattern: &str) -> Outcome<'a> {
    /// Odd, with well-mixed bits, so that seeds do not repeat.
    const STRIDE: u64 = 0x9e37_79b9_7f4a_7c15;

    let seed = call.random_state.get().unwrap_or_else(|| call.host.random_seed());
    call.random_state.set(Some(seed.wrapping_add(STRIDE).rotate_left(23)));
    let text = re2::random_text(pattern, seed, call.budget);
    call.charge(0)?;
    let text = text.map_err(EvalError::new)?;
    call.string(&text)
}
