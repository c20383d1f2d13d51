//! Routes each call to its method, after the access checks and under the caller's deadline.

use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::FutureExt;
use h2::RecvStream;
use http::request::Parts;
use nereid_engine::{Engine, MIN_COUNTED_RESPONSE_BYTES};
use nereid_status::{Error, Result, name_options};
use prost_reflect::MethodDescriptor;
use tokio::time::Instant;
use tonic::body::Body;
use tonic::codec::{Codec, CompressionEncoding};
use tonic::server::Grpc;
use tonic::{Response, Status};
use tonic_reflection::server::Builder;
use tower::util::BoxCloneSyncService;
use tower::{ServiceExt, service_fn};

use crate::access::AccessRules;
use crate::call::Reply;
use crate::call_record::{CallOrigin, CallRecord};
use crate::codec::{self, TensorCompactingCodec};
use crate::connection::Connection;
use crate::forward::PassThroughCodec;
use crate::precheck::MessageLayout;
use crate::request_body::{BodyLimits, LimitCheckedBody, SMALL_MESSAGE_BYTES};
use crate::response_body::{ClientStallContext, DecoupledRequests, StallWatchedBody};
use crate::server::ShutdownSignal;
use crate::{DESCRIPTORS, Options, POOL, forward, infer, legacy, to_status, too_large, unary, wait_until};

/// The health methods, which are answered even on a connection over the connection limit.
const HEALTH_METHODS: [&str; 5] = ["Check", "ServerLive", "ServerReady", "ModelReady", "Health"];

/// What a method's path maps to.
struct Route {
    method: String,
    handler: Handler,
    limits: BodyLimits,
}

enum Handler {
    Unary(UnaryHandler),
    Streaming(StreamingHandler),
}

enum UnaryHandler {
    Infer,
    Forward(MethodDescriptor),
    LegacyInfer,
    LegacyForward(MethodDescriptor),
}

/// The handler of a method that streams its replies.
enum StreamingHandler {
    Infer,
    Watch(MethodDescriptor),
    LegacyInfer,
    Reflection(BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Infallible>),
}

pub(crate) struct Router {
    engine: Arc<Engine>,
    legacy: legacy::service::Service,
    closing: ShutdownSignal,
    routes: HashMap<String, Route>,
    access: AccessRules,
    max_connections: usize,
    body_timeout: Duration,
    max_message_bytes: usize,
    compresses: bool,
}

impl Router {
    pub(crate) fn new(engine: Arc<Engine>, options: &Options, closing: ShutdownSignal) -> Result<Self> {
        let routes =
            routes(options).map_err(|error| Error::internal(format!("bug in Nereid: bad descriptors: {error}")))?;
        let Options { max_message_bytes, compresses, max_connections, body_timeout, .. } = *options;
        Ok(Self {
            legacy: legacy::service::Service {
                engine: Arc::clone(&engine),
                server_id: options.server_id.as_str().into(),
            },
            engine,
            closing,
            routes,
            access: options.access.clone(),
            max_connections,
            body_timeout,
            max_message_bytes,
            compresses,
        })
    }

    pub(crate) async fn call(&self, request: http::Request<RecvStream>, connection: Arc<Connection>) -> Reply {
        let (head, body) = request.into_parts();
        let deadline = timeout(&head).map(|timeout| Instant::now() + timeout);
        let mut record = CallRecord::begin(&head.headers);
        let outcome = tokio::select! {
            biased;
            outcome = self.route(&head, body, connection, deadline, &mut record) => outcome,
            () = wait_until(deadline) => Err(Status::deadline_exceeded("Deadline Exceeded")),
        };
        record.log(&self.engine.shared.request_log, &head, outcome.as_ref().err());
        let mut reply = outcome.unwrap_or_else(Reply::from);
        record.add_headers(reply.headers_mut());
        reply
    }

    async fn route(
        &self,
        head: &Parts,
        body: RecvStream,
        connection: Arc<Connection>,
        deadline: Option<Instant>,
        record: &mut CallRecord,
    ) -> Result<Reply, Status> {
        let Route { handler, limits, .. } = self.admit(head, &connection)?;
        let mut body =
            LimitCheckedBody::new(&head.headers, body, Arc::clone(&connection), Arc::clone(&self.engine), *limits)?;
        let handler = match handler {
            Handler::Unary(handler) => handler,
            Handler::Streaming(handler) => {
                let decoupled = DecoupledRequests::default();
                // Boxed, so that unary calls do not carry this large future.
                let response = Box::pin(self.stream(handler, head, body, &record.origin, decoupled.clone())).await?;
                return Ok(self.watch_for_stalls(response, connection, Some(decoupled), deadline));
            }
        };
        let request = body.only_message().await.map_err(|status| {
            let is_limit_a_setting = limits.message_bytes == self.max_message_bytes;
            is_limit_a_setting.then(|| too_large(&status, &self.engine)).flatten().unwrap_or(status)
        })?;
        drop(body);
        let encoding = self.compresses.then(|| unary::accepted_encoding(&head.headers)).flatten();
        let response = unary::response(self.unary(handler, head, request, record).await?, encoding)?;
        if response.body().len() < MIN_COUNTED_RESPONSE_BYTES {
            return Ok(Reply::Small(response));
        }
        Ok(self.watch_for_stalls(response.map(unary::body), connection, None, deadline))
    }

    /// Finds the call's route, if the connection and the access rules allow it.
    fn admit(&self, head: &Parts, connection: &Connection) -> Result<&Route, Status> {
        let path = head.uri.path();
        let route = self.routes.get(path);
        if connection.is_over_limit && !route.is_some_and(|route| HEALTH_METHODS.contains(&&*route.method)) {
            self.engine.count_refusal("queue_full");
            let problem = format!("the gRPC port has its limit of {} connections", self.max_connections);
            let fix = name_options("retry later, or raise --max-connections");
            return Err(Status::unavailable(format!("{problem}; {fix}")));
        }
        let route = route.ok_or_else(|| Status::unimplemented(format!("there is no method {path:.200}")))?;
        self.access.check(&route.method, head).map_err(|refusal| self.forbid(refusal))?;
        Ok(route)
    }

    /// Runs a unary method, and returns its encoded reply.
    async fn unary(
        &self,
        handler: &UnaryHandler,
        head: &Parts,
        request: Bytes,
        record: &mut CallRecord,
    ) -> Result<Vec<u8>, Status> {
        match handler {
            UnaryHandler::Infer => {
                let reply = infer::unary(&self.engine, codec::decode(request)?, &head.headers, record);
                reply.await.map(|reply| unary::encode(&reply))
            }
            UnaryHandler::LegacyInfer => {
                let reply = self.legacy.infer(codec::decode(request)?, record).boxed();
                reply.await.map(|reply| unary::encode(&reply))
            }
            UnaryHandler::Forward(method) => {
                self.access.check_fields(method, &request).map_err(|refusal| self.forbid(refusal))?;
                let reply = forward::unary(Arc::clone(&self.engine), method.clone(), request).boxed();
                reply.await.map(|reply| unary::copy(&reply))
            }
            UnaryHandler::LegacyForward(method) => {
                Ok(unary::copy(&self.legacy.forward(method.clone(), request).boxed().await))
            }
        }
        .map_err(to_status)
    }

    async fn stream(
        &self,
        handler: &StreamingHandler,
        head: &Parts,
        mut body: LimitCheckedBody,
        origin: &CallOrigin,
        decoupled: DecoupledRequests,
    ) -> Result<http::Response<Body>, Status> {
        let engine = || Arc::clone(&self.engine);
        let closing = || self.closing.clone();
        let call = |body| http::Request::from_parts(head.clone(), body);
        Ok(match handler {
            StreamingHandler::Infer => {
                let replies = |call| infer::streaming(engine(), call, origin.clone(), closing(), decoupled.clone());
                let method = service_fn(|call| ready(Ok(Response::new(replies(call)))));
                self.grpc(TensorCompactingCodec::NEW).streaming(method, call(body.into_stream())).await
            }
            StreamingHandler::LegacyInfer => {
                let method =
                    service_fn(|call| ready(Ok(Response::new(self.legacy.stream(call, origin.clone(), closing())))));
                self.grpc(TensorCompactingCodec::NEW).streaming(method, call(body.into_stream())).await
            }
            StreamingHandler::Watch(method) => {
                let request = body.only_message().await?;
                let replies = || forward::watch(engine(), method.clone(), request.clone(), closing());
                let method = service_fn(|_| ready(Ok(Response::new(replies()))));
                self.grpc(PassThroughCodec).streaming(method, call(Body::empty())).await
            }
            StreamingHandler::Reflection(service) => {
                service.clone().oneshot(call(body.into_stream())).map(|Ok(reply)| reply).await
            }
        })
    }

    fn watch_for_stalls(
        &self,
        response: http::Response<Body>,
        connection: Arc<Connection>,
        decoupled: Option<DecoupledRequests>,
        deadline: Option<Instant>,
    ) -> Reply {
        let client = ClientStallContext { connection, decoupled, timeout: self.body_timeout };
        Reply::Streamed(response.map(|body| StallWatchedBody::wrap(body, Arc::clone(&self.engine), client, deadline)))
    }

    fn forbid(&self, refusal: Status) -> Status {
        self.engine.count_refusal("forbidden");
        refusal
    }

    fn grpc<C: Codec>(&self, codec: C) -> Grpc<C> {
        let grpc = Grpc::new(codec).max_decoding_message_size(self.max_message_bytes);
        [CompressionEncoding::Gzip, CompressionEncoding::Deflate].into_iter().fold(grpc, |grpc, encoding| {
            let grpc = grpc.accept_compressed(encoding);
            if self.compresses { grpc.send_compressed(encoding) } else { grpc }
        })
    }
}

fn routes(options: &Options) -> Result<HashMap<String, Route>, Box<dyn std::error::Error>> {
    let mut routes = HashMap::default();
    let mut add = |service: &str, method: &str, handler| {
        let layout = MessageLayout::of_large_method(method);
        let message_bytes = options.max_message_bytes.min(layout.map_or(SMALL_MESSAGE_BYTES, |_| usize::MAX));
        let limits = BodyLimits { message_bytes, layout, timeout: options.body_timeout };
        routes.insert(format!("/{service}/{method}"), Route { method: method.into(), handler, limits });
    };
    for service in POOL.services() {
        for method in service.methods() {
            let handler = match method.name() {
                "ModelInfer" => Handler::Unary(UnaryHandler::Infer),
                "ModelStreamInfer" => Handler::Streaming(StreamingHandler::Infer),
                "Infer" => Handler::Unary(UnaryHandler::LegacyInfer),
                "StreamInfer" => Handler::Streaming(StreamingHandler::LegacyInfer),
                _ if service.package_name() == legacy::PACKAGE => {
                    Handler::Unary(UnaryHandler::LegacyForward(method.clone()))
                }
                _ if method.is_server_streaming() => Handler::Streaming(StreamingHandler::Watch(method.clone())),
                _ => Handler::Unary(UnaryHandler::Forward(method.clone())),
            };
            add(service.full_name(), method.name(), handler);
        }
    }
    let reflection = || Builder::configure().register_encoded_file_descriptor_set(DESCRIPTORS);
    let versions = [
        ("v1", BoxCloneSyncService::new(reflection().build_v1()?)),
        ("v1alpha", BoxCloneSyncService::new(reflection().build_v1alpha()?)),
    ];
    for (version, service) in versions {
        let handler = Handler::Streaming(StreamingHandler::Reflection(service));
        add(&format!("grpc.reflection.{version}.ServerReflection"), "ServerReflectionInfo", handler);
    }
    Ok(routes)
}

/// Parses the `grpc-timeout` header, which is up to 8 digits and a unit.
fn timeout(head: &Parts) -> Option<Duration> {
    let text = head.headers.get("grpc-timeout")?.to_str().ok()?;
    let (digits, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(digits.parse().ok()?)
}
