use kanon_engine::User;

use super::{Fields, Place, old_schema_notice};
use crate::diagnostic::{Diagnostic, Result};

/// Reads a UserInfo file.
pub fn user_info(place: &Place, warnings: &mut Vec<Diagnostic>) -> Result<User> {
    let Some(document) = place.document()? else { return Ok(User::default()) };
    warnings.extend(old_schema_notice(&document, "UserInfo"));
    Fields::of(&document, |file| {
        file.expect_kind("UserInfo");
        let user = file.record("userInfo", |info| User {
            username: info.text("username"),
            uid: info.text("uid"),
            groups: info.texts("groups"),
            extra: info.map("extra"),
            ..User::default()
        });
        User {
            roles: file.texts("roles"),
            cluster_roles: file.texts("clusterRoles"),
            ..user.unwrap_or_default()
        }
    })
}
