//! What the fuzz targets share.

pub mod tree;

use kanon_value::{Value, json, value};

/// Splits an input into an expression and, after a NUL, the JSON that it reads: by default a Pod.
pub fn expression_and_data(input: &str) -> (&str, Value) {
    let (expression, data) = input.split_once('\0').unwrap_or((input, ""));
    (expression, json::parse(data.as_bytes()).unwrap_or_else(|_| pod()))
}

fn pod() -> Value {
    value!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "web", "namespace": "shop", "labels": {"app": "web", "é": ""}},
        "spec": {"nodeName": null, "priority": i64::MIN, "weight": 1e308, "containers": [
            {"name": "a", "image": "nginx:1.25", "securityContext": {"privileged": true}},
            {"name": "b", "image": "ghcr.io/shop/cart", "resources": {"limits": {"memory": "8Ei"}}},
        ]},
    })
}
