//! One admission, from the review's bytes to the response's, beside parsing the same bytes.
//!
//! The policies are the public library's, in `$KANON_CORPUS/policies`. Exits 1 if a target is missed.

mod review;

use std::error::Error;
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;
use std::{env, fs};

use kanon_engine::admission::AdmissionChain;
use kanon_engine::{Compiled, Isolated, compile};
use kanon_value::{Value, json, value, yaml};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const MAX_TIMES_A_PARSE: f64 = 5.0;
const MAX_GROWTH: f64 = 1.1;
const ROUNDS: usize = 60;
const CALLS_PER_ROUND: u32 = 200;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn compiled(document: &Value) -> Result<Compiled> {
    Ok(compile(document).ok_or("not a policy")?.map_err(|errors| format!("{errors:?}"))?)
}

/// The policies of both levels, set to enforce so that all of them decide the response.
fn pod_security(library: &Path) -> Result<Vec<Compiled>> {
    let mut policies = Vec::new();
    for level in ["baseline", "restricted"] {
        let folder = library.join("pod-security").join(level);
        let entries = fs::read_dir(&folder)
            .map_err(|error| format!("{}: {error}: set KANON_CORPUS", folder.display()))?;
        for entry in entries {
            let entry = entry?;
            if let Ok(text) =
                fs::read_to_string(entry.path().join(entry.file_name()).with_extension("yaml"))
            {
                policies.push(compiled(&yaml::parse(
                    &text.replace("Action: Audit", "Action: Enforce"),
                )?)?);
            }
        }
    }
    Ok(policies)
}

fn for_another_kind(number: usize) -> Result<Compiled> {
    let rule = value!({
        "name": "owner",
        "match": { "any": [{ "resources": { "kinds": [format!("Widget{}", number % 100)] } }] },
        "validate": { "failureAction": "Enforce", "pattern": { "metadata": { "labels": { "owner": "?*" } } } },
    });
    let metadata = value!({ "name": format!("widget-{number}") });
    compiled(
        &value!({ "apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": metadata, "spec": { "rules": [rule] } }),
    )
}

/// The best round of each, in microseconds a call. Rounds alternate, so that noise hits all alike.
fn measure<const N: usize>(subjects: [&dyn Fn(); N]) -> [f64; N] {
    let mut best = [f64::INFINITY; N];
    for _ in 0..ROUNDS {
        for (subject, best) in subjects.iter().zip(&mut best) {
            let start = Instant::now();
            (0..CALLS_PER_ROUND).for_each(|_| subject());
            *best = best.min(start.elapsed().as_secs_f64() * 1e6 / f64::from(CALLS_PER_ROUND));
        }
    }
    best
}

fn main() -> Result<ExitCode> {
    let corpus = env::var_os("KANON_CORPUS")
        .map_or_else(|| PathBuf::from("../shared/corpus"), PathBuf::from);
    let policies = pod_security(&corpus.join("policies"))?;
    let others = (0..1000).map(for_another_kind).collect::<Result<Vec<_>>>()?;
    let chain = |policies: Vec<Compiled>| {
        let set = Arc::new(policies.into_iter().collect());
        Arc::new(kanon_admission::chain(set, &Default::default(), Default::default()))
    };
    let small = chain(policies.clone());
    let large = chain([others, policies.clone()].concat());
    let admit = |chain: &Arc<AdmissionChain>, body: &'static [u8]| {
        let environment = Isolated::default();
        kanon_admission::answer_review(
            chain,
            "/validate/fail",
            black_box(body),
            &Value::Null,
            &environment,
        )
    };

    println!("{} policies; microseconds, best of {ROUNDS} rounds", policies.len());
    println!(
        "{:<10}{:>7}{:>12}{:>11}{:>7}{:>17}{:>8}",
        "Pod", "bytes", "serde_json", "admission", "ratio", "+1,000 policies", "ratio"
    );
    let mut met = true;
    for (name, is_compliant) in [("admitted", true), ("refused", false)] {
        // The server shares a body that it has read, and does not copy it.
        let body: &'static [u8] = review::of_pod(is_compliant).to_string().into_bytes().leak();
        for chain in [&small, &large] {
            let response = json::parse(&admit(chain, body)?)?;
            if response.at(&["response", "allowed"]).as_bool() != Some(is_compliant) {
                return Err(format!("the Pod should be {name}: {response}").into());
            }
        }
        let [parse, few, many] = measure([
            &|| drop(black_box(serde_json::from_slice::<serde_json::Value>(black_box(body)))),
            &|| drop(black_box(admit(&small, body))),
            &|| drop(black_box(admit(&large, body))),
        ]);
        println!(
            "{name:<10}{:>7}{parse:>12.1}{few:>11.1}{:>7.2}{many:>17.1}{:>8.2}",
            body.len(),
            few / parse,
            many / few
        );
        met &= few / parse <= MAX_TIMES_A_PARSE && many / few < MAX_GROWTH;
    }
    Ok(if met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
