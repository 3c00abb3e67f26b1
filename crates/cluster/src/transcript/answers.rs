//! The stored form of each type of answer.

use std::net::IpAddr;

use kanon_api::trust::{self, ImageData, SignedManifests};
use kanon_engine::{ApiResource, GroupVersionKind, HttpResponse, LookupError};
use kanon_value::{Map, Str, Value, json, value};

use super::LookupFailure;

pub trait Transcribed: Sized {
    fn write(&self) -> Value;

    fn read(stored: &Value) -> Option<Self>;
}

pub trait TranscribedError {
    fn write(&self) -> (LookupFailure, String);

    fn read(failure: LookupFailure, message: String) -> Self;
}

impl TranscribedError for LookupError {
    fn write(&self) -> (LookupFailure, String) {
        let failure = match self {
            Self::NotFound(_) => LookupFailure::NotFound,
            Self::NotServed(_) => LookupFailure::NotServed,
            Self::Forbidden(_) => LookupFailure::Forbidden,
            Self::Offline(_) | Self::Failed(_) => LookupFailure::Failed,
        };
        (failure, self.to_string())
    }

    fn read(failure: LookupFailure, message: String) -> Self {
        match failure {
            LookupFailure::NotFound => Self::NotFound(message),
            LookupFailure::NotServed => Self::NotServed(message),
            LookupFailure::Forbidden => Self::Forbidden(message),
            LookupFailure::Failed => Self::Failed(message),
        }
    }
}

impl TranscribedError for trust::Failure {
    fn write(&self) -> (LookupFailure, String) {
        let failure =
            if self.is_unavailable() { LookupFailure::Failed } else { LookupFailure::Forbidden };
        (failure, self.to_string())
    }

    fn read(failure: LookupFailure, message: String) -> Self {
        match failure {
            LookupFailure::Failed => Self::Unavailable(message),
            _ => Self::Refused(message),
        }
    }
}

impl Transcribed for Value {
    fn write(&self) -> Value {
        self.clone()
    }

    fn read(stored: &Value) -> Option<Self> {
        Some(stored.clone())
    }
}

macro_rules! as_text {
    ($($type:ty),+) => {$(
        impl Transcribed for $type {
            fn write(&self) -> Value {
                self.to_string().into()
            }

            fn read(stored: &Value) -> Option<Self> {
                stored.as_str()?.parse().ok()
            }
        }
    )+};
}

as_text!(u64, Str, IpAddr);

impl<T: Transcribed> Transcribed for Vec<T> {
    fn write(&self) -> Value {
        self.iter().map(T::write).collect()
    }

    fn read(stored: &Value) -> Option<Self> {
        stored.as_list()?.iter().map(T::read).collect()
    }
}

/// One item of a batch.
impl<T: Transcribed> Transcribed for Result<T, trust::Failure> {
    fn write(&self) -> Value {
        let field = match self {
            Ok(answer) => ("answer", answer.write()),
            Err(trust::Failure::Refused(cause)) => ("refused", cause.as_str().into()),
            Err(trust::Failure::Unavailable(cause)) => ("unavailable", cause.as_str().into()),
        };
        Map::from_iter([field]).into()
    }

    fn read(stored: &Value) -> Option<Self> {
        Some(match (stored.get("answer"), stored.get("refused")) {
            (Some(answer), _) => Ok(T::read(answer)?),
            (_, Some(cause)) => Err(trust::Failure::refused(cause.as_str()?)),
            _ => Err(trust::Failure::unavailable(stored.str_at(&["unavailable"]))),
        })
    }
}

impl Transcribed for ApiResource {
    fn write(&self) -> Value {
        let Self { kind, plural, subresource, namespaced } = self;
        value!({"apiVersion": kind.api_version(), "resourceKind": kind.kind, "plural": plural,
            "subresource": subresource, "namespaced": namespaced})
    }

    fn read(stored: &Value) -> Option<Self> {
        let text = |key| stored.str_at(&[key]);
        Some(Self {
            kind: GroupVersionKind::new(text("apiVersion"), text("resourceKind")),
            plural: text("plural").into(),
            subresource: text("subresource").into(),
            namespaced: stored.at(&["namespaced"]).as_bool()?,
        })
    }
}

/// JSON is stored parsed, so that its fields can be masked.
impl Transcribed for HttpResponse {
    fn write(&self) -> Value {
        let body = match json::parse(&self.body) {
            Ok(parsed) => ("json", parsed),
            Err(_) => ("text", String::from_utf8_lossy(&self.body).as_ref().into()),
        };
        Map::from_iter([("status", i64::from(self.status).into()), body]).into()
    }

    fn read(stored: &Value) -> Option<Self> {
        let body =
            stored.get("json").map_or_else(|| stored.str_at(&["text"]).into(), json::to_string);
        Some(Self { status: stored.at(&["status"]).as_i64()?.try_into().ok()?, body: body.into() })
    }
}

impl Transcribed for trust::Answer {
    fn write(&self) -> Value {
        Map::from_iter([("reused", self.reused.into()), ("verdict", self.verdict.write())]).into()
    }

    fn read(stored: &Value) -> Option<Self> {
        let verdict = Transcribed::read(stored.at(&["verdict"]))?;
        Some(Self { verdict, reused: stored.at(&["reused"]).as_bool()? })
    }
}

impl Transcribed for ImageData {
    fn write(&self) -> Value {
        let Self { registry, repository, digest, index, manifest, config } = self;
        value!({"registry": registry, "repository": repository, "digest": digest, "index": index,
            "manifest": manifest, "config": config})
    }

    fn read(stored: &Value) -> Option<Self> {
        let [registry, repository, digest] =
            ["registry", "repository", "digest"].map(|key| stored.str_at(&[key]).into());
        let [index, manifest, config] =
            ["index", "manifest", "config"].map(|key| stored.at(&[key]).clone());
        Some(Self { registry, repository, digest, index, manifest, config })
    }
}

impl Transcribed for SignedManifests {
    fn write(&self) -> Value {
        value!({"documents": self.documents, "signer": self.signer})
    }

    fn read(stored: &Value) -> Option<Self> {
        let documents = Vec::read(stored.at(&["documents"]))?;
        Some(Self { documents, signer: stored.str_at(&["signer"]).into() })
    }
}
