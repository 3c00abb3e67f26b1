use kanon_engine::User;
use kanon_value::{Value, value};

use crate::{ApiError, Client, Collection};

/// Something that a user might do. An empty `namespace` or `name` means all.
#[derive(Clone, Copy, Debug, Default)]
pub struct Access<'a> {
    /// `None` for the client itself.
    pub user: Option<&'a str>,
    pub verb: &'a str,
    pub group: &'a str,
    pub resource: &'a str,
    pub subresource: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
}

impl Client {
    /// The authorizer's reason, which may be empty, for refusing `access`; `None` if it allows it.
    pub async fn refusal_of(&self, access: Access<'_>) -> Result<Option<String>, ApiError> {
        let user = access.user.map(|name| User {
            username: name.into(),
            groups: groups_of(name).into_iter().map(Into::into).collect(),
            ..User::default()
        });
        self.refusal_for(user.as_ref(), access).await
    }

    /// As [`Self::refusal_of`], for `user` as a request presented it, in place of `access.user`.
    pub async fn refusal_for(
        &self,
        user: Option<&User>,
        access: Access<'_>,
    ) -> Result<Option<String>, ApiError> {
        let Access { verb, group, resource, subresource, namespace, name, .. } = access;
        let mut review = value!({"spec": {"resourceAttributes": {
            "verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace, "name": name,
        }}});
        for (field, value) in user.map(User::user_info).iter().filter_map(Value::as_map).flatten() {
            review
                .set_at(&["spec", if field == "username" { "user" } else { field }], value.clone());
        }
        let plural =
            if user.is_some() { "subjectaccessreviews" } else { "selfsubjectaccessreviews" };
        let answer =
            self.create(&Collection::new("authorization.k8s.io/v1", plural), &review).await?;
        let is_allowed = answer.at(&["status", "allowed"]).as_bool() == Some(true);
        Ok((!is_allowed).then(|| answer.str_at(&["status", "reason"]).to_owned()))
    }
}

/// A user also holds what is granted to these groups.
fn groups_of(user: &str) -> Vec<String> {
    let account = user.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':'));
    let of_account = account.map(|(namespace, _)| {
        ["system:serviceaccounts".into(), format!("system:serviceaccounts:{namespace}")]
    });
    of_account.into_iter().flatten().chain(["system:authenticated".into()]).collect()
}
