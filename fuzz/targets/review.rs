//! An AdmissionReview against the policies in `examples`. Its extra fields `path` and `config` hold
//! a webhook's path and the ConfigMap's data. An answer names its request, and its patch applies.
#![no_main]

use std::path::Path;
use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use kanon_cluster::config::Config;
use kanon_cluster::ttl::{TTL_LABEL, Ttl};
use kanon_engine::{Isolated, PolicySet, Settings, compile, patch};
use kanon_fuzz::tree;
use kanon_value::{Value, json, yaml};

static POLICIES: LazyLock<Arc<PolicySet>> = LazyLock::new(|| {
    let documents = documents_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples"));
    Arc::new(documents.iter().filter_map(|document| compile(document)?.ok()).collect())
});

fn documents_in(path: &Path) -> Vec<Value> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| documents_in(&entry.unwrap().path())).collect(),
        Err(_) => yaml::parse_all(&std::fs::read_to_string(path).unwrap()).unwrap_or_default(),
    }
}

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    tree::mutate(data, size, max_size, seed)
});

libfuzzer_sys::fuzz_crossover!(|first: &[u8], second: &[u8], output: &mut [u8], seed: u32| {
    tree::cross(first, second, output, seed)
});

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let review = json::parse(body).unwrap_or_default();
    let object = review.at(&["request", "object"]);
    if let Ok(ttl) = object.str_at(&["metadata", "labels", TTL_LABEL]).parse::<Ttl>() {
        ttl.end(jiff::Timestamp::MAX);
    }
    let config = Config::read(review.at(&["config"]), Settings::default());
    let chain = Arc::new(kanon_admission::chain(POLICIES.clone(), &config, Default::default()));
    for path in ["/mutate", "/validate", "/vpol", "/mpol", review.str_at(&["path"])] {
        let answer = kanon_admission::answer_review(
            &chain,
            path,
            body.to_vec(),
            &Value::Null,
            &Isolated::default(),
        );
        let Ok(answer) = answer else { continue };
        let answer: Value = serde_json::from_slice(&answer).unwrap();
        let response = answer.at(&["response"]);
        assert_eq!(response.at(&["uid"]), review.at(&["request", "uid"]));
        let allowed = response.at(&["allowed"]).as_bool().unwrap();
        assert_eq!(allowed, response.str_at(&["status", "message"]).is_empty());
        if let Some(encoded) = response.at(&["patch"]).as_str() {
            let operations = json::parse(&BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
            patch::apply(object, operations.as_list().unwrap()).unwrap();
        }
    }
});
