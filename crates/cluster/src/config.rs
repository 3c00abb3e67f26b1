//! The settings in the main ConfigMap, which apply without a restart.

use kanon_api::Typed;
use kanon_api::admission::MatchCondition;
use kanon_api::meta::{LabelSelector, SelectorOperator};
use kanon_engine::admission::placement::namespace_selector;
use kanon_engine::admission::{Exclusions, WebhookMatch};
use kanon_engine::{FieldError, Settings};
use kanon_flags::go_bool;
use kanon_value::{FieldPath, Map, Str, Value};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    /// From the flags and the ConfigMap together.
    pub engine: Settings,
    /// Whether the ConfigMap was read, or the flags say that there is none. Until then the resource
    /// filters are unknown.
    pub is_complete: bool,
    pub generate_success_events: bool,
    /// Empty means every action.
    pub success_event_actions: Vec<Str>,
    pub update_request_threshold: usize,
    pub webhooks: WebhookSettings,
    pub exclusions: Exclusions,
}

/// What is added to the webhook configurations.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WebhookSettings {
    /// The `webhooks` key: the selectors of namespaces and of objects.
    pub selectors: Option<[LabelSelector; 2]>,
    pub annotations: Map,
    pub labels: Map,
    pub match_conditions: Vec<Value>,
}

impl WebhookSettings {
    /// The namespaces and the objects that every policy is confined to. Unless the ConfigMap says
    /// otherwise, that is everything outside kanon's own namespace.
    pub fn global_selectors(&self, own_namespace: &str) -> [LabelSelector; 2] {
        self.selectors.clone().unwrap_or_else(|| {
            let others = namespace_selector(SelectorOperator::NotIn, vec![own_namespace.into()]);
            [others, LabelSelector::default()]
        })
    }

    /// What the API server applies before it calls, and the conditions that do not compile.
    pub fn webhook_match(&self, own_namespace: &str) -> (WebhookMatch, Vec<(Str, FieldError)>) {
        let (mut all, mut ignored) =
            (WebhookMatch::new(self.global_selectors(own_namespace)), Vec::new());
        for condition in self.match_conditions.iter().map(MatchCondition::read) {
            let errors = all.add_condition(&condition).err().into_iter().flatten();
            ignored.extend(errors.map(|error| (condition.name.clone(), error)));
        }
        (all, ignored)
    }
}

impl Config {
    /// Reads a ConfigMap's `data` over the `engine` settings that the flags gave. A value that cannot
    /// be read is logged, and its default is used.
    pub fn read(data: &Value, mut engine: Settings) -> Self {
        engine.default_registry =
            setting(data, "defaultRegistry", registry).unwrap_or(engine.default_registry);
        engine.default_registry_mutation =
            setting(data, "enableDefaultRegistryMutation", go_bool).unwrap_or(true);
        engine.max_context_size =
            setting(data, "maxContextSize", byte_count).unwrap_or(engine.max_context_size);
        let string_map = |text: &str| {
            json(text)?
                .as_map()
                .filter(|map| map.values().all(|value| value.as_str().is_some()))
                .cloned()
        };
        Self {
            engine,
            is_complete: false,
            generate_success_events: setting(data, "generateSuccessEvents", go_bool)
                .unwrap_or_default(),
            success_event_actions: comma_list(data.str_at(&["successEventActions"]))
                .map(Str::from)
                .collect(),
            update_request_threshold: setting(data, "updateRequestThreshold", |text| {
                text.parse().ok()
            })
            .unwrap_or(1000),
            webhooks: WebhookSettings {
                selectors: setting(data, "webhooks", selectors),
                annotations: setting(data, "webhookAnnotations", string_map).unwrap_or_default(),
                labels: setting(data, "webhookLabels", string_map).unwrap_or_default(),
                match_conditions: setting(data, "matchConditions", |text| {
                    Some(json(text)?.as_list()?.to_vec())
                })
                .unwrap_or_default(),
            },
            exclusions: Exclusions::read(data, |entry| {
                tracing::error!(
                    entry,
                    "ignoring a resource filter that is not [kind,namespace,name]"
                )
            }),
        }
    }
}

fn setting<T>(data: &Value, key: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
    let text = data.str_at(&[key]).trim();
    if matches!(text, "" | "null") {
        return None;
    }
    let parsed = parse(text);
    if parsed.is_none() {
        tracing::error!(
            key,
            value = text,
            "cannot read a setting in the ConfigMap; using its default"
        );
    }
    parsed
}

fn registry(text: &str) -> Option<Str> {
    let host = text.split('/').next().filter(|host| !host.is_empty())?;
    host.chars()
        .all(|letter| letter.is_ascii_alphanumeric() || "-._:".contains(letter))
        .then(|| text.into())
}

fn byte_count(text: &str) -> Option<usize> {
    let bytes = text.parse::<kanon_value::Quantity>().ok()?.as_f64();
    (bytes >= 0.0).then_some(bytes as usize)
}

fn json(text: &str) -> Option<Value> {
    kanon_value::json::parse(text.as_bytes()).ok()
}

/// Before Kyverno 1.13 this was a list, of which the first item counted.
fn selectors(text: &str) -> Option<[LabelSelector; 2]> {
    let value = json(text)?;
    let map = value.as_list().map_or(Some(&value), <[Value]>::first)?.as_map()?;
    let selector = |key| match map.get(key).filter(|selector| !selector.is_null()) {
        Some(selector) => kanon_api::decode::<LabelSelector>(selector, &FieldPath::root()).ok(),
        None => Some(LabelSelector::default()),
    };
    Some([selector("namespaceSelector")?, selector("objectSelector")?])
}

fn comma_list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|entry| !entry.is_empty())
}

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;

    fn read(data: Value) -> Config {
        Config::read(&data, Settings::default())
    }

    #[test]
    fn a_bad_value_leaves_its_default_and_the_other_settings() {
        let config = read(value!({
            "defaultRegistry": "not a host", "webhookLabels": "{\"a\": 1}", "maxContextSize": "4Mi",
            "webhooks": "[{\"objectSelector\": {}}]", "updateRequestThreshold": "many",
        }));
        assert_eq!(
            (config.engine.default_registry.as_str(), config.engine.max_context_size),
            ("docker.io", 4 << 20)
        );
        assert_eq!(config.update_request_threshold, 1000);
        assert_eq!(config.webhooks.selectors, Some(Default::default()));
        assert!(config.webhooks.labels.is_empty());
    }
}
