//! Writes webhook configurations, beside whoever else amends them.

use std::collections::BTreeMap;

use kanon_client::{ApiError, Change, Client, Mirror, WebhookKind, metadata};
use kanon_value::Value;
use tokio::sync::mpsc;

use crate::configuration::ClientConfig;
use crate::paths;

/// The last write of one configuration.
struct Written {
    wanted: Value,
    /// The webhooks as they are stored when nothing needs writing.
    settled: Value,
    /// The webhooks as somebody else had left them, if the write undid that.
    undone: Option<Value>,
}

pub struct Store {
    client: Client,
    validating: Mirror,
    /// The cleanup role has none of these, and no right to see them.
    mutating: Option<Mirror>,
    written: BTreeMap<String, Written>,
    /// Whether a write has undone somebody else's, since this was last taken.
    pub has_undone: bool,
}

impl Store {
    pub async fn start(
        client: &Client,
        label: &str,
        mutates: bool,
        changes: &mpsc::UnboundedSender<Change>,
    ) -> Self {
        let mirror =
            |kind: WebhookKind| Mirror::start(client, kind.configurations().labelled(label));
        let validating = mirror(WebhookKind::Validating);
        let mutating = mutates.then(|| mirror(WebhookKind::Mutating));
        for mirror in mutating.iter().chain([&validating]) {
            mirror.synced().await;
            mirror.send_changes_to(changes.clone());
        }
        Self {
            client: client.clone(),
            validating,
            mutating,
            written: BTreeMap::new(),
            has_undone: false,
        }
    }

    pub fn get(&self, kind: WebhookKind, name: &str) -> Option<Value> {
        let mirror =
            if kind == WebhookKind::Mutating { self.mutating.as_ref()? } else { &self.validating };
        mirror.get("", name)
    }

    pub async fn write(&mut self, kind: WebhookKind, wanted: Value) -> Result<(), ApiError> {
        let name = wanted.str_at(&["metadata", "name"]).to_owned();
        let watched = self.get(kind, &name);
        if watched.is_some_and(|stored| self.amended(&stored, &wanted) == stored) {
            return Ok(());
        }
        // The watch may lag behind the last write, and does not show one that lost its label.
        let stored = self.client.find(&kind.configurations(), &name).await?;
        let result = match &stored {
            Some(stored) => match self.amended(stored, &wanted) {
                amended if amended == *stored => return Ok(()),
                amended => self.client.replace(&kind.configurations(), &amended).await?,
            },
            None => self.client.create(&kind.configurations(), &wanted).await?,
        };
        tracing::info!(name, "wrote a webhook configuration");
        let is_repeated = self.written.get(&name).is_some_and(|last| last.wanted == wanted);
        self.has_undone |= is_repeated;
        let undone = stored.filter(|_| is_repeated).map(|it| it.at(&["webhooks"]).clone());
        self.written
            .insert(name, Written { wanted, settled: result.at(&["webhooks"]).clone(), undone });
        Ok(())
    }

    fn amended(&self, stored: &Value, wanted: &Value) -> Value {
        amended(stored, wanted, self.written.get(wanted.str_at(&["metadata", "name"])))
    }

    /// Keeps a stored configuration callable, whatever else is wrong with it.
    pub async fn write_client_config(
        &self,
        kind: WebhookKind,
        name: &str,
        client_config: ClientConfig<'_>,
    ) -> Result<(), ApiError> {
        let Some(stored) = self.client.find(&kind.configurations(), name).await? else {
            return Ok(());
        };
        match with_client_config(stored.clone(), client_config) {
            same if same == stored => Ok(()),
            changed => self.client.replace(&kind.configurations(), &changed).await.map(drop),
        }
    }

    /// Deletes the configuration, if it is stored.
    pub async fn delete(&self, kind: WebhookKind, name: &str) -> Result<(), ApiError> {
        let Some(stored) = self.get(kind, name) else { return Ok(()) };
        self.client
            .delete(&kind.configurations(), name, metadata::uid(&stored), None)
            .await
            .map(drop)
    }
}

/// What `stored` must become. Others' labels and annotations stay.
fn amended(stored: &Value, wanted: &Value, last: Option<&Written>) -> Value {
    let mut amended = stored.clone();
    for field in ["labels", "annotations"] {
        let entries =
            |it: &Value| it.at(&["metadata", field]).as_map().cloned().unwrap_or_default();
        let before = last.map(|it| entries(&it.wanted)).unwrap_or_default();
        let now = entries(wanted);
        for key in before.keys().filter(|key| !now.contains_key(key)) {
            amended.remove_at(&["metadata", field, key]);
        }
        now.into_iter().for_each(|(key, text)| amended.set_at(&["metadata", field, &key], text));
    }
    let webhooks = stored.at(&["webhooks"]);
    // Some platforms amend every webhook, in the write or after it, to exempt their namespaces.
    let is_settled = last.filter(|last| last.wanted == *wanted).is_some_and(|last| {
        last.settled == *webhooks
            || last.undone.as_ref() == Some(webhooks) && only_exempts_more(&last.settled, webhooks)
    });
    let fields = [&["metadata", "ownerReferences"] as &[&str], &["webhooks"]];
    for path in fields.into_iter().take(if is_settled { 1 } else { 2 }) {
        if amended.at(path) != wanted.at(path) {
            amended.set_at(path, wanted.at(path).clone());
        }
    }
    amended
}

fn only_exempts_more(written: &Value, stored: &Value) -> bool {
    const EXEMPTIONS: &[&str] = &["namespaceSelector", "matchExpressions"];
    let [written, stored] = [written, stored].map(|it| it.as_list().unwrap_or_default());
    let is_extension = |(written, stored): (&Value, &Value)| {
        let mut extended = written.clone();
        extended.set_at(EXEMPTIONS, stored.at(EXEMPTIONS).clone());
        extended == *stored
            && written.list_at(EXEMPTIONS).iter().all(|it| stored.list_at(EXEMPTIONS).contains(it))
    };
    written.len() == stored.len() && written.iter().zip(stored).all(is_extension)
}

pub fn with_client_config(mut configuration: Value, client_config: ClientConfig<'_>) -> Value {
    for webhook in
        configuration.get_mut("webhooks").and_then(Value::as_list_mut).into_iter().flatten()
    {
        webhook.set_at(&["clientConfig", "caBundle"], client_config.ca_bundle);
        paths::set_secret(webhook, client_config.secret);
    }
    configuration
}

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;

    fn configuration(labels: Value, exemptions: Value, timeout: i64) -> Value {
        let webhook = value!({"namespaceSelector": {"matchExpressions": exemptions}, "timeoutSeconds": timeout});
        value!({"metadata": {"labels": labels}, "webhooks": [webhook]})
    }

    #[test]
    fn others_labels_stay_and_those_no_longer_wanted_go() {
        let labelled = |labels| configuration(labels, value!([]), 10);
        let last =
            Written { wanted: labelled(value!({"old": "1"})), settled: Value::Null, undone: None };
        let stored = labelled(value!({"old": "1", "theirs": "1"}));
        let result = amended(&stored, &labelled(value!({"new": "1"})), Some(&last));
        assert_eq!(result, labelled(value!({"new": "1", "theirs": "1"})));
    }

    #[test]
    fn an_exemption_that_comes_back_is_left_and_no_other_edit_is() {
        let wanted = configuration(value!({}), value!(["ours"]), 10);
        let is_left = |stored: &Value, undone: Option<&Value>| {
            let undone = undone.map(|it| it.at(&["webhooks"]).clone());
            let last = Written {
                wanted: wanted.clone(),
                settled: wanted.at(&["webhooks"]).clone(),
                undone,
            };
            amended(stored, &wanted, Some(&last)) == *stored
        };
        let extended = configuration(value!({}), value!(["ours", "platform"]), 10);
        assert!(!is_left(&extended, None));
        assert!(is_left(&extended, Some(&extended)));
        for edited in [
            configuration(value!({}), value!(["ours"]), 1),
            configuration(value!({}), value!([]), 10),
        ] {
            assert!(!is_left(&edited, Some(&edited)));
        }
    }
}
