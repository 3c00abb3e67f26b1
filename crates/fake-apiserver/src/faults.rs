//! What a test has arranged to go wrong.

use std::sync::Arc;

use kanon_value::{Value, value};

use crate::{ApiServer, Matcher, Request};

type Hook = Arc<dyn Fn(&ApiServer) + Send + Sync>;

#[derive(Clone)]
pub enum Fault {
    Fail(u16),
    Deny,
    Before(Hook),
    Hang,
    LoseAnswer,
}

struct Scripted {
    matcher: Matcher,
    times: usize,
    fault: Fault,
}

#[derive(Default)]
pub struct Faults {
    script: Vec<Scripted>,
    denied: Vec<Matcher>,
    invalid: Vec<fn(&Value) -> bool>,
}

/// A request meets the first fault that matches it and is not used up.
impl ApiServer {
    /// Answers the next `times` matching requests with `code`.
    pub fn fail(&self, matcher: Matcher, times: usize, code: u16) {
        self.script(matcher, times, Fault::Fail(code));
    }

    /// Calls `hook` just before each of the next `times` matching requests lands: a lost race.
    pub fn before(
        &self,
        matcher: Matcher,
        times: usize,
        hook: impl Fn(&Self) + Send + Sync + 'static,
    ) {
        self.script(matcher, times, Fault::Before(Arc::new(hook)));
    }

    /// Neither carries out, answers nor logs the next `times` matching requests.
    pub fn hang(&self, matcher: Matcher, times: usize) {
        self.script(matcher, times, Fault::Hang);
    }

    /// Carries out the next matching request, but answers it with 504.
    pub fn lose_answer(&self, matcher: Matcher) {
        self.script(matcher, 1, Fault::LoseAnswer);
    }

    /// Takes away a right: matching requests get 403, and access reviews say no.
    pub fn deny(&self, matcher: Matcher) {
        self.state.lock().faults.denied.push(matcher);
    }

    /// Answers 422 to every request with such a body, as validation would.
    pub fn refuse(&self, is_invalid: fn(&Value) -> bool) {
        self.state.lock().faults.invalid.push(is_invalid);
    }

    /// Drops the faults that are left, and gives back every right.
    pub fn clear_faults(&self) {
        self.state.lock().faults = Faults::default();
    }

    fn script(&self, matcher: Matcher, times: usize, fault: Fault) {
        self.state.lock().faults.script.push(Scripted { matcher, times, fault });
    }
}

impl Faults {
    pub fn take(&mut self, request: &Request) -> Option<Fault> {
        if self.denied.iter().any(|it| it.matches(request)) {
            return Some(Fault::Deny);
        }
        if self.invalid.iter().any(|is_invalid| is_invalid(&request.body)) {
            return Some(Fault::Fail(422));
        }
        let next = self.script.iter_mut().find(|it| it.times > 0 && it.matcher.matches(request))?;
        next.times -= 1;
        Some(next.fault.clone())
    }

    /// The answer to a SubjectAccessReview or a SelfSubjectAccessReview.
    pub fn review(&self, request: &Request) -> Value {
        let attribute = |key| request.body.str_at(&["spec", "resourceAttributes", key]);
        let user = request.body.at(&["spec", "user"]).as_str().unwrap_or(request.user);
        let resource = match attribute("subresource") {
            "" => attribute("resource").to_owned(),
            subresource => format!("{}/{subresource}", attribute("resource")),
        };
        let denies =
            |it: &Matcher| it.covers(user, attribute("verb"), &resource, attribute("name"));
        value!({"status": {"allowed": !self.denied.iter().any(denies)}})
    }
}
