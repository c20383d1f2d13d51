//! Errors as they cross to and from JavaScript: as data, with their code, reason and help.

use napi::Env;
use napi::bindgen_prelude::{JsObjectValue, JsValue};
use napi_derive::napi;
use nereid_status::Error;

/// An error as plain data. `ts/native/errors.ts` makes it a `NereidError`.
#[napi(object)]
pub struct Failure {
    /// The category, such as `NOT_FOUND`.
    pub code: String,
    /// What went wrong, without the help.
    pub message: String,
    /// A stable name for the exact cause, where code needs to branch on it.
    pub reason: Option<String>,
    /// Advice on how to fix it.
    pub help: Option<String>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let reason = error.reason().map(Into::into);
        let help = error.help().map(Into::into);
        Self { code: error.code.name().into(), message: error.message, reason, help }
    }
}

impl From<Failure> for Error {
    fn from(Failure { code, message, reason, help }: Failure) -> Self {
        Self::from_parts(&code, message, reason, help)
    }
}

/// For `map_err` in a method that throws: makes a JavaScript error that has the fields of a [`Failure`].
pub(crate) fn thrown(env: &Env) -> impl Fn(Error) -> napi::Error {
    move |error| create_error(env, error.into()).unwrap_or_else(|problem| problem)
}

fn create_error(env: &Env, Failure { code, message, reason, help }: Failure) -> napi::Result<napi::Error> {
    let mut object = env.create_error(napi::Error::from_reason(message))?;
    for (name, value) in [("code", Some(code)), ("reason", reason), ("help", help)] {
        if let Some(value) = value {
            object.set_named_property(name, value)?;
        }
    }
    Ok(object.to_unknown().into())
}
