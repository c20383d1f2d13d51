//! Access control for gRPC methods. The rules come from the server's options, and are only enforced here.

use std::net::IpAddr;

use bytes::Bytes;
use http::HeaderMap;
use http::request::Parts;
use nereid_status::name_options;
use prost_reflect::{DynamicMessage, MethodDescriptor};
use ring::digest::{SHA256, digest};
use subtle::ConstantTimeEq;
use tonic::Status;

/// Methods that are refused unless the call's metadata has `key` with `value`.
#[derive(Clone)]
pub struct RequiredHeaderRule {
    pub methods: Vec<String>,
    pub key: String,
    pub value: String,
}

/// Methods that require an API key, and the keys that are accepted for them.
#[derive(Clone)]
pub struct ApiKeyRule {
    pub methods: Vec<String>,
    /// The SHA-256 of each key.
    pub digests: Vec<Vec<u8>>,
    /// The error message for a call with no key, or with a key that no rule has.
    pub unknown: String,
    /// The error message for a call with a key that only another rule accepts.
    pub unentitled: String,
}

/// A field of a method's request that no caller may set.
#[derive(Clone)]
pub struct ForbiddenField {
    pub method: String,
    pub field: String,
    pub refusal: String,
}

/// The access rules of one gRPC port.
#[derive(Clone)]
pub struct AccessRules {
    /// The host names allowed in a call's `:authority`, besides `localhost` and IP addresses. `None` allows any.
    pub allowed_hosts: Option<Vec<String>>,
    pub restrictions: Vec<RequiredHeaderRule>,
    pub key_rules: Vec<ApiKeyRule>,
    pub forbidden_fields: Vec<ForbiddenField>,
}

impl AccessRules {
    pub(crate) fn check(&self, method: &str, call: &Parts) -> Result<(), Status> {
        let headers = &call.headers;
        call.uri.host().map_or(Ok(()), |host| self.check_host(host))?;
        // Over TLS a browser speaks HTTP/2, and any web page may POST other content types with no CORS preflight.
        if !headers.get("content-type").is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")) {
            return Err(Status::permission_denied("this port takes only calls of content-type application/grpc"));
        }
        self.check_key(method, headers)?;
        let is_met = |RequiredHeaderRule { key, value, .. }: &RequiredHeaderRule| {
            headers.get(key).is_some_and(|given| given.as_bytes().ct_eq(value.as_bytes()).into())
        };
        let mut applying = self.restrictions.iter().filter(|it| it.methods.iter().any(|name| name == method));
        applying.find(|restriction| !is_met(restriction)).map_or(Ok(()), |unmet| {
            Err(Status::unavailable(format!("This protocol is restricted, expecting header '{}'", unmet.key)))
        })
    }

    pub(crate) fn check_fields(&self, method: &MethodDescriptor, request: &Bytes) -> Result<(), Status> {
        for forbidden in self.forbidden_fields.iter().filter(|it| it.method == method.name()) {
            let message = DynamicMessage::decode(method.input(), request.clone())
                .map_err(|error| Status::invalid_argument(error.to_string()))?;
            if message.has_field_by_name(&forbidden.field) {
                return Err(Status::permission_denied(&forbidden.refusal));
            }
        }
        Ok(())
    }

    fn check_host(&self, host: &str) -> Result<(), Status> {
        let Some(allowed) = &self.allowed_hosts else { return Ok(()) };
        let name = host.strip_suffix('.').unwrap_or(host);
        let is_localhost = name.rsplit('.').next().is_some_and(|last| last.eq_ignore_ascii_case("localhost"));
        if is_localhost
            || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || allowed.iter().any(|known| known.eq_ignore_ascii_case(name))
        {
            return Ok(());
        }
        let fix = name_options("if it is a proxy's, name it in --allow-host");
        Err(Status::permission_denied(format!("this server does not answer to the host '{name:.200}'; {fix}")))
    }

    fn check_key(&self, method: &str, headers: &HeaderMap) -> Result<(), Status> {
        let Some(rule) = self.key_rules.iter().find(|rule| rule.methods.iter().any(|name| name == method)) else {
            return Ok(());
        };
        let sent = digest(&SHA256, sent_key(headers).unwrap_or_default().as_bytes());
        let has_it = |rule: &ApiKeyRule| rule.digests.iter().any(|known| known.ct_eq(sent.as_ref()).into());
        if has_it(rule) {
            Ok(())
        } else if self.key_rules.iter().any(has_it) {
            Err(Status::permission_denied(&rule.unentitled))
        } else {
            Err(Status::unauthenticated(&rule.unknown))
        }
    }
}

fn sent_key(headers: &HeaderMap) -> Option<&str> {
    let text = |name| headers.get(name)?.to_str().ok();
    let bearer = || text("authorization")?.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    text("x-api-key").or_else(|| Some(bearer()?.1.trim_start()))
}
