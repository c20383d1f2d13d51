//! Opens and closes the gRPC port. The options are those of `nereid_grpc::Options`.

use std::sync::Arc;
use std::time::Duration;

use napi::Env;
use napi::bindgen_prelude::Buffer;
use napi_derive::napi;
use nereid_grpc::{AccessRules, ApiKeyRule, ForbiddenField, Options, RequiredHeaderRule, Server, TlsCredentials};

use crate::failure::thrown;
use crate::handle::EngineHandle;
use crate::ticket::AsyncCallTicket;

#[napi(object)]
pub struct GrpcOptions {
    pub server_id: String,
    /// The IP address to bind. It is not a name, so that nothing is looked up on the event loop.
    pub host: String,
    pub optional_host: Option<String>,
    pub port: u16,
    pub reuse_port: bool,
    pub threads: u32,
    pub max_message_bytes: f64,
    pub compresses: bool,
    pub keepalive_time_ms: f64,
    pub keepalive_timeout_ms: f64,
    pub max_connection_age_ms: Option<f64>,
    pub max_connection_age_grace_ms: Option<f64>,
    pub tls: Option<GrpcTls>,
    pub allowed_hosts: Option<Vec<String>>,
    pub restrictions: Vec<GrpcRestriction>,
    pub key_rules: Vec<GrpcKeyRule>,
    pub forbidden_fields: Vec<GrpcForbiddenField>,
    pub max_connections: u32,
    pub max_calls_per_connection: u32,
    pub header_timeout_ms: f64,
    pub body_timeout_ms: f64,
}

#[napi(object)]
pub struct GrpcKeyRule {
    pub methods: Vec<String>,
    pub digests: Vec<Buffer>,
    pub unknown: String,
    pub unentitled: String,
}

#[napi(object)]
pub struct GrpcForbiddenField {
    pub method: String,
    pub field: String,
    pub refusal: String,
}

#[napi(object)]
pub struct GrpcTls {
    pub cert: String,
    pub key: String,
    pub ca: Option<String>,
}

#[napi(object)]
pub struct GrpcRestriction {
    pub methods: Vec<String>,
    pub key: String,
    pub value: String,
}

impl From<GrpcOptions> for Options {
    fn from(options: GrpcOptions) -> Self {
        let duration = |milliseconds: f64| Duration::from_millis(milliseconds as u64);
        let restrict = |GrpcRestriction { methods, key, value }| RequiredHeaderRule { methods, key, value };
        let forbid = |GrpcForbiddenField { method, field, refusal }| ForbiddenField { method, field, refusal };
        let key_rule = |GrpcKeyRule { methods, digests, unknown, unentitled }| ApiKeyRule {
            methods,
            digests: digests.iter().map(|digest| digest.to_vec()).collect(),
            unknown,
            unentitled,
        };
        Self {
            server_id: options.server_id,
            host: options.host,
            optional_host: options.optional_host,
            port: options.port,
            reuse_port: options.reuse_port,
            threads: options.threads as usize,
            max_message_bytes: options.max_message_bytes as usize,
            compresses: options.compresses,
            keepalive_time: duration(options.keepalive_time_ms),
            keepalive_timeout: duration(options.keepalive_timeout_ms),
            max_connection_age: options.max_connection_age_ms.map(duration),
            max_connection_age_grace: options.max_connection_age_grace_ms.map(duration),
            tls: options.tls.map(|tls| TlsCredentials { certificate: tls.cert, key: tls.key, client_root: tls.ca }),
            access: AccessRules {
                allowed_hosts: options.allowed_hosts,
                restrictions: options.restrictions.into_iter().map(restrict).collect(),
                key_rules: options.key_rules.into_iter().map(key_rule).collect(),
                forbidden_fields: options.forbidden_fields.into_iter().map(forbid).collect(),
            },
            max_connections: options.max_connections as usize,
            max_calls_per_connection: options.max_calls_per_connection,
            header_timeout: duration(options.header_timeout_ms),
            body_timeout: duration(options.body_timeout_ms),
        }
    }
}

#[napi]
pub struct GrpcServer {
    #[napi(readonly)]
    pub port: u16,
    closed: AsyncCallTicket<()>,
    server: Option<Server>,
}

#[napi]
impl GrpcServer {
    /// Completes when the port and all its connections have closed.
    #[napi(catch_unwind)]
    pub fn closed(&self) -> AsyncCallTicket<()> {
        self.closed
    }

    #[napi(catch_unwind)]
    pub fn drain(&self) {
        self.server.iter().for_each(Server::drain);
    }

    #[napi(catch_unwind)]
    pub fn destroy(&mut self) {
        self.server = None;
    }
}

#[napi]
impl EngineHandle {
    #[napi(catch_unwind)]
    pub fn listen_grpc(&mut self, env: &Env, options: GrpcOptions) -> napi::Result<GrpcServer> {
        let engine = Arc::clone(&**self.engine().map_err(thrown(env))?);
        let reply = self.reply();
        let closed = reply.ticket();
        let server = Server::start(engine, options.into(), move || reply.send(Ok(()))).map_err(thrown(env))?;
        Ok(GrpcServer { port: server.address().port(), closed, server: Some(server) })
    }
}
