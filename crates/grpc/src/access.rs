//! Who may call which method. What the rules are is left to the caller.

use http::HeaderMap;
use ring::digest::{SHA256, digest};
use subtle::ConstantTimeEq;
use tonic::Status;

/// Methods that are refused unless the call's metadata has `key` with `value`.
#[derive(Clone)]
pub struct Restriction {
    pub methods: Vec<String>,
    pub key: String,
    pub value: String,
}

/// Methods that need one of some API keys.
#[derive(Clone)]
pub struct KeyRule {
    pub methods: Vec<String>,
    /// The SHA-256 of each key.
    pub digests: Vec<Vec<u8>>,
    /// The refusal of a key that no rule has, or of none.
    pub unknown: String,
    /// The refusal of another rule's key.
    pub unentitled: String,
}

pub(crate) struct Access {
    pub(crate) restrictions: Vec<Restriction>,
    pub(crate) key_rules: Vec<KeyRule>,
}

impl Access {
    pub(crate) fn check(&self, method: &str, headers: &HeaderMap) -> Result<(), Status> {
        // Over TLS a browser speaks HTTP/2, and any page may POST the other types without asking.
        if !headers.get("content-type").is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")) {
            return Err(Status::permission_denied("this port takes only calls of content-type application/grpc"));
        }
        self.check_key(method, headers)?;
        let is_met = |Restriction { key, value, .. }: &Restriction| {
            headers.get(key).is_some_and(|given| given.as_bytes().ct_eq(value.as_bytes()).into())
        };
        let mut applying = self.restrictions.iter().filter(|it| it.methods.iter().any(|name| name == method));
        applying.find(|restriction| !is_met(restriction)).map_or(Ok(()), |unmet| {
            Err(Status::unavailable(format!("This protocol is restricted, expecting header '{}'", unmet.key)))
        })
    }

    fn check_key(&self, method: &str, headers: &HeaderMap) -> Result<(), Status> {
        let Some(rule) = self.key_rules.iter().find(|rule| rule.methods.iter().any(|name| name == method)) else {
            return Ok(());
        };
        let sent = digest(&SHA256, sent_key(headers).unwrap_or_default().as_bytes());
        let has_it = |rule: &KeyRule| rule.digests.iter().any(|known| known.ct_eq(sent.as_ref()).into());
        match () {
            () if has_it(rule) => Ok(()),
            () if self.key_rules.iter().any(has_it) => Err(Status::permission_denied(&rule.unentitled)),
            () => Err(Status::unauthenticated(&rule.unknown)),
        }
    }
}

fn sent_key(headers: &HeaderMap) -> Option<&str> {
    let text = |name| headers.get(name)?.to_str().ok();
    let bearer = || text("authorization")?.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    text("x-api-key").or_else(|| Some(bearer()?.1.trim_start()))
}
