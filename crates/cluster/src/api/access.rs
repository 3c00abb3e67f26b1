use kanon_value::value;

use super::{ApiError, Client, Collection};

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
        let Access { user, verb, group, resource, subresource, namespace, name } = access;
        let mut review = value!({"spec": {"resourceAttributes": {
            "verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace, "name": name,
        }}});
        if let Some(user) = user {
            review.set_at(&["spec", "user"], user);
            review.set_at(&["spec", "groups"], value!(groups_of(user)));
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
