//! What a typical check costs to compile and to run: `cargo bench -p kanon-cel`.
#![expect(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

use std::hint::black_box;
use std::time::Instant;

use jiff::Timestamp;
use kanon_cel::{Arena, Env, Evaluation, Host, Libraries, Program, Type};
use kanon_value::value;

struct Offline;

impl Host for Offline {
    fn now(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH
    }

    fn random_seed(&self) -> u64 {
        0
    }
}

const CHECKS: [(&str, &str); 3] = [
    (
        "privileged",
        "object.spec.containers.all(c, !has(c.securityContext) || \
         !has(c.securityContext.privileged) || c.securityContext.privileged == false)",
    ),
    (
        "privileged, with optionals",
        "(object.spec.containers + object.spec.?initContainers.orValue([])).all(c, \
         c.?securityContext.?privileged.orValue(false) == false)",
    ),
    ("registry", "object.spec.containers.all(c, c.image.matches('^ghcr[.]io/[a-z]+/'))"),
];

fn compile(source: &str) -> Program {
    let mut env = Env::new(Libraries::KYVERNO);
    env.declare("object", Type::Dyn, 0);
    env.compile(source).unwrap()
}

/// Microseconds for one run, in the fastest of many batches.
fn time(work: impl Fn()) -> f64 {
    const RUNS: u32 = 200;
    let batch = |_| {
        let start = Instant::now();
        (0..RUNS).for_each(|_| work());
        start.elapsed().as_secs_f64() * 1e6 / f64::from(RUNS)
    };
    (0..100).map(batch).fold(f64::INFINITY, f64::min)
}

fn main() {
    let inputs = [value!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "web"},
        "spec": {"containers": [
            {"name": "web", "image": "ghcr.io/shop/web:1", "securityContext": {"privileged": false}},
            {"name": "proxy", "image": "ghcr.io/shop/proxy:1"},
        ]},
    })];
    for (name, source) in CHECKS {
        let compiling = time(|| drop(black_box(compile(source))));
        let program = compile(source);
        let running = time(|| {
            let arena = Arena::new();
            let evaluation = Evaluation::new(&arena, black_box(&inputs), &Offline);
            assert!(evaluation.run(&program).unwrap().to_bool().unwrap());
        });
        println!("{name}: compile {compiling:.1} µs, evaluate {running:.3} µs");
    }
}
