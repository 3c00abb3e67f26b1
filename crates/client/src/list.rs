use std::collections::VecDeque;

use http::header::ACCEPT;
use kanon_value::{Str, Value};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::allowance::Rest;
use crate::client::{Call, JSON, MAX_ANSWER_BYTES, Refusal, read_all};
use crate::{Allowance, ApiError, Client, Collection, Unparsed};

const PAGE_SIZE: usize = 250;
/// A controller reads several lists at a time, and 250 of Helm's Secrets, say, would not fit in its memory.
pub(crate) const MAX_PAGE_BYTES: usize = 4 << 20;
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
    outlasts_compaction: bool,
    items: VecDeque<Unparsed>,
}

impl Pager {
    #[must_use]
    pub fn page_size(self, page_size: usize) -> Self {
        Self { page_size, ..self }
    }

    /// For a slow reader that needs each object once, and not all as of one moment. When etcd has
    /// dropped the version that the list began with, it goes on with the newest.
    #[must_use]
    pub fn outlasting_compaction(self) -> Self {
        Self { outlasts_compaction: true, ..self }
    }

    /// The next object, with its `apiVersion` and `kind`. Only `Ok(None)` says that the list was whole.
    /// After an object that is `Unreadable`, the next call goes on with the one behind it.
    pub async fn next(&mut self) -> Result<Option<Value>, ApiError> {
        self.next_unparsed().await?.map(|object| object.parse()).transpose()
    }

    pub async fn next_unparsed(&mut self) -> Result<Option<Unparsed>, ApiError> {
        self.next_within(&usize::MAX).await
    }

    async fn next_within(
        &mut self,
        allowance: &impl Allowance,
    ) -> Result<Option<Unparsed>, ApiError> {
        while self.items.is_empty()
            && self.position.as_ref().is_none_or(|at| !at.r#continue.is_empty())
        {
            self.read_page(allowance).await?;
        }
        Ok(self.items.pop_front())
    }

    pub(crate) fn resource_version(&self) -> &str {
        self.position.as_ref().map_or("", |at| &at.resource_version)
    }

    /// Reads nothing if the page is too large, but makes the next attempt a smaller one.
    async fn read_page(&mut self, allowance: &impl Allowance) -> Result<(), ApiError> {
        let limit = self.page_size.checked_shr(self.halvings).unwrap_or_default().max(1);
        // A server may ignore the limit, so the last attempt takes all that an answer may hold.
        let max_bytes = if limit > 1 { MAX_PAGE_BYTES } else { MAX_ANSWER_BYTES };
        let continuation = self.position.as_ref().map_or("", |at| &at.r#continue);
        let revision = self.collection.revision.filter(|_| continuation.is_empty());
        let path = &self.collection.query(&[
            ("limit", &limit.to_string()),
            ("continue", continuation),
            ("resourceVersion", &revision.map(|it| it.to_string()).unwrap_or_default()),
            ("resourceVersionMatch", if revision.is_some() { "Exact" } else { "" }),
        ]);
        let headers = &[(ACCEPT, if self.collection.metadata_only { METADATA_LIST } else { JSON })];
        self.client.count("List", &self.collection);
        let call = Call::get(path, headers);
        let response = match self.client.open(&call).await {
            Err(Refusal { error: error @ ApiError::Expired(_), status })
                if self.outlasts_compaction =>
            {
                let token = status.str_at(&["metadata", "continue"]);
                let is_new = |at: &&mut Position| !token.is_empty() && at.r#continue != token;
                self.position.as_mut().filter(is_new).ok_or(error)?.r#continue = token.to_owned();
                return Ok(());
            }
            response => response?,
        };
        let body = match read_all(response.into_body(), max_bytes, allowance).await {
            Err(ApiError::TooLarge(_)) if limit > 1 => {
                self.halvings += 2;
                return Ok(());
            }
            answer => answer?,
        };
        if body.len() < MAX_PAGE_BYTES / 4 {
            self.halvings = self.halvings.saturating_sub(1);
        }
        let page: Page<'_> = serde_json::from_slice(&body)
            .map_err(|error| ApiError::Unreadable(error.to_string()))?;
        let kind = page.kind.strip_suffix("List").unwrap_or(&page.kind).into();
        let (listed_as, managed_fields) =
            ([page.api_version, kind], self.collection.managed_fields);
        self.items = page
            .items
            .into_iter()
            .flatten()
            .map(|item| Unparsed::new(item.get().as_bytes(), listed_as.clone(), managed_fields))
            .collect();
        self.position = Some(page.metadata);
        Ok(())
    }
}

impl Client {
    pub fn pager(&self, collection: Collection) -> Pager {
        Pager {
            client: self.clone(),
            collection,
            page_size: PAGE_SIZE,
            halvings: 0,
            position: None,
            outlasts_compaction: false,
            items: VecDeque::new(),
        }
    }

    /// Every object, or an error. For lists that may be long, see [`Self::pager`].
    pub async fn list(&self, collection: &Collection) -> Result<Vec<Value>, ApiError> {
        self.list_within(collection, &usize::MAX).await
    }

    pub async fn list_within(
        &self,
        collection: &Collection,
        allowance: &impl Allowance,
    ) -> Result<Vec<Value>, ApiError> {
        let (mut pager, mut objects, mut held) = (self.pager(collection.clone()), Vec::new(), 0);
        while let Some(object) = pager.next_within(&Rest(allowance, held)).await? {
            held += object.weight();
            allowance.reserve(held).await?;
            objects.push(object.parse()?);
        }
        Ok(objects)
    }

    /// The object called `name`, which takes the right to list rather than to get.
    pub async fn list_one(
        &self,
        collection: &Collection,
        name: &str,
    ) -> Result<Option<Unparsed>, ApiError> {
        let mut pager = self.pager(collection.clone().named(name)).page_size(1);
        while let Some(object) = pager.next_unparsed().await? {
            // Not every extension server honours the selector.
            if object.identity.name == name {
                return Ok(Some(object));
            }
        }
        Ok(None)
    }
}
