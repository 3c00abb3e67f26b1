use std::collections::VecDeque;

use bytes::Bytes;
use http::Method;
use http::header::ACCEPT;
use kanon_value::{Str, Value};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::client::{Call, JSON, MAX_ANSWER_BYTES, parse, trimmed};
use super::{ApiError, Client, Collection};

const PAGE_SIZE: usize = 250;
/// A page of Helm's Secrets, say, would not fit in a controller's memory.
pub(super) const MAX_PAGE_BYTES: usize = 16 << 20;
const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<'a> {
    api_version: Str,
    kind: Str,
    #[serde(default)]
    metadata: Position,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    resource_version: String,
    r#continue: String,
}

/// Reads a list one object at a time, holding one unparsed page.
pub struct Pager {
    client: Client,
    collection: Collection,
    page_size: usize,
    /// How often the page size is halved, while the objects are large.
    halvings: u32,
    /// `None` before the first page.
    position: Option<Position>,
    api_version: Str,
    kind: Str,
    items: VecDeque<Bytes>,
}

impl Pager {
    #[must_use]
    pub fn page_size(self, page_size: usize) -> Self {
        Self { page_size, ..self }
    }

    /// The next object, with its `apiVersion` and `kind`. Only `Ok(None)` says that the list was whole.
    pub async fn next(&mut self) -> Result<Option<Value>, ApiError> {
        self.next_json().await?.map(|json| self.object(&json)).transpose()
    }

    pub(super) async fn next_json(&mut self) -> Result<Option<Bytes>, ApiError> {
        while self.items.is_empty()
            && self.position.as_ref().is_none_or(|at| !at.r#continue.is_empty())
        {
            self.read_page().await?;
        }
        Ok(self.items.pop_front())
    }

    pub(super) fn object(&self, json: &[u8]) -> Result<Value, ApiError> {
        let mut object = trimmed(&self.collection, parse(json)?);
        if object.get("kind").is_none() {
            object.set_at(&["apiVersion"], self.api_version.clone());
            object.set_at(&["kind"], self.kind.clone());
        }
        Ok(object)
    }

    pub(super) fn resource_version(&self) -> &str {
        self.position.as_ref().map_or("", |at| &at.resource_version)
    }

    /// Reads nothing if the page is too large, but makes the next attempt a smaller one.
    async fn read_page(&mut self) -> Result<(), ApiError> {
        let limit = self.page_size.checked_shr(self.halvings).unwrap_or_default().max(1);
        // A server may ignore the limit, so the last attempt takes all that an answer may hold.
        let max_bytes = if limit > 1 { MAX_PAGE_BYTES } else { MAX_ANSWER_BYTES };
        let continuation = self.position.as_ref().map_or("", |at| &at.r#continue);
        let path =
            &self.collection.query(&[("limit", &limit.to_string()), ("continue", continuation)]);
        let headers = &[(ACCEPT, if self.collection.metadata_only { METADATA_LIST } else { JSON })];
        self.client.count("List", &self.collection);
        let call = Call { method: Method::GET, path, headers, body: None };
        let body = match self.client.fetch_within(&call, max_bytes).await {
            Err(ApiError::TooLarge(_)) if limit > 1 => {
                self.halvings += 2;
                return Ok(());
            }
            answer => answer?.into_body(),
        };
        if body.len() < MAX_PAGE_BYTES / 4 {
            self.halvings = self.halvings.saturating_sub(1);
        }
        let page: Page<'_> = serde_json::from_slice(&body)
            .map_err(|error| ApiError::Unreadable(error.to_string()))?;
        self.items = page
            .items
            .into_iter()
            .flatten()
            .map(|item| body.slice_ref(item.get().as_bytes()))
            .collect();
        self.kind = page.kind.strip_suffix("List").unwrap_or(&page.kind).into();
        self.api_version = page.api_version;
        self.position = Some(page.metadata);
        Ok(())
    }
}

impl Client {
    pub fn pager(&self, collection: Collection) -> Pager {
        let (position, api_version, kind, items) = Default::default();
        Pager {
            client: self.clone(),
            collection,
            page_size: PAGE_SIZE,
            halvings: 0,
            position,
            api_version,
            kind,
            items,
        }
    }

    /// Every object, or an error. For lists that may be long, see [`Self::pager`].
    pub async fn list(&self, collection: &Collection) -> Result<Vec<Value>, ApiError> {
        self.list_within(collection, usize::MAX).await
    }

    /// Like [`Self::list`], but fails once the objects add up to more than `max_bytes` of JSON.
    pub async fn list_within(
        &self,
        collection: &Collection,
        max_bytes: usize,
    ) -> Result<Vec<Value>, ApiError> {
        let (mut pager, mut objects, mut left) =
            (self.pager(collection.clone()), Vec::new(), max_bytes);
        while let Some(json) = pager.next_json().await? {
            left = left.checked_sub(json.len()).ok_or(ApiError::TooLarge(max_bytes))?;
            objects.push(pager.object(&json)?);
        }
        Ok(objects)
    }
}
