use crate::ApiError;

/// The memory that one answer may take, in the measure of [`kanon_value::json::weight`].
pub trait Allowance {
    /// Asked before the answer grows to `bytes` in all. It may wait for room, and an error ends the call.
    fn reserve(&self, bytes: usize) -> impl Future<Output = Result<(), ApiError>>;
}

/// A fixed maximum.
impl Allowance for usize {
    async fn reserve(&self, bytes: usize) -> Result<(), ApiError> {
        if bytes <= *self { Ok(()) } else { Err(ApiError::TooHeavy(*self)) }
    }
}

/// What an allowance leaves after the bytes that are held already.
pub(crate) struct Rest<'a, A>(pub &'a A, pub usize);

impl<A: Allowance> Allowance for Rest<'_, A> {
    fn reserve(&self, bytes: usize) -> impl Future<Output = Result<(), ApiError>> {
        self.0.reserve(self.1.saturating_add(bytes))
    }
}
