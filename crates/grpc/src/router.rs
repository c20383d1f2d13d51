//! Routes each call to its method, after the access checks and under the caller's deadline.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, TryFutureExt};
use nereid_engine::{Engine, MIN_COUNTED_RESPONSE_BYTES};
use nereid_status::{Error, Result, name_options};
use prost::Message;
use prost_reflect::MethodDescriptor;
use tonic::body::Body;
use tonic::codec::{Codec, CompressionEncoding};
use tonic::server::Grpc;
use tonic::{Request, Response, Status};
use tonic_reflection::server::Builder;
use tower::util::BoxCloneSyncService;
use tower::{ServiceExt, service_fn};

use crate::access::AccessRules;
use crate::codec::CompactingCodec;
use crate::connection::ConnectionAdmission;
use crate::forward::PassThroughCodec;
use crate::precheck::MessageLayout;
use crate::request_body::{BodyLimits, MeteredBody, SMALL_MESSAGE_BYTES};
use crate::response_body::{ClientInfo, DecoupledRequests, LargeReplyMarker, StallWatchedBody};
use crate::server::ShutdownSignal;
use crate::{DESCRIPTORS, Options, POOL, forward, infer, legacy, to_status, too_large};

/// The health methods, which are answered even on a connection over the connection limit.
const HEALTH_METHODS: [&str; 5] = ["Check", "ServerLive", "ServerReady", "ModelReady", "Health"];

type HttpRequest = http::Request<Body>;
type HttpResponse = http::Response<Body>;

/// The handler that a method's path maps to.
enum Route {
    Infer,
    StreamInfer,
    Forward(MethodDescriptor),
    LegacyInfer,
    LegacyStreamInfer,
    LegacyForward(MethodDescriptor),
    Reflection(BoxCloneSyncService<HttpRequest, HttpResponse, Infallible>),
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
    pub(crate) fn new(engine: Arc<Engine>, options: &Options, closing: ShutdownSignal) -> Result<Arc<Self>> {
        let routes = routes().map_err(|error| Error::internal(format!("bug in Nereid: bad descriptors: {error}")))?;
        let Options { max_message_bytes, compresses, max_connections, body_timeout, .. } = *options;
        Ok(Arc::new(Self {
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
        }))
    }

    pub(crate) fn call(self: Arc<Self>, call: HttpRequest) -> impl Future<Output = Result<HttpResponse, Infallible>> {
        // tonic's own timer would answer CANCELLED. This one starts first, and so fires first.
        let deadline = timeout(&call).map(tokio::time::sleep);
        async move {
            let Some(deadline) = deadline else { return Ok(self.route(call).await) };
            tokio::select! {
                reply = self.route(call) => Ok(reply),
                () = deadline => Ok(Status::deadline_exceeded("Deadline Exceeded").into_http()),
            }
        }
    }

    async fn route(&self, call: HttpRequest) -> HttpResponse {
        let path = call.uri().path();
        let method = path.rsplit('/').next().unwrap_or_default();
        if let Err(refusal) = self.check_admission(method, &call) {
            self.engine.count_refusal("queue_full");
            return refusal.into_http();
        }
        let Some(route) = self.routes.get(path) else {
            return Status::unimplemented(format!("there is no method {path:.200}")).into_http();
        };
        if let Err(refusal) = self.access.check(method, &call) {
            return self.forbid(refusal).into_http();
        }
        let is_stream = matches!(route, Route::StreamInfer | Route::LegacyStreamInfer | Route::Reflection(_));
        let layout = MessageLayout::of_large_method(method);
        let message_bytes = self.max_message_bytes.min(if layout.is_none() { SMALL_MESSAGE_BYTES } else { usize::MAX });
        let limits = BodyLimits { message_bytes, layout, timeout: self.body_timeout, is_stream };
        let engine = || Arc::clone(&self.engine);
        let closing = || self.closing.clone();
        let connection = call.extensions().get::<ConnectionAdmission>().cloned();
        let call = MeteredBody::wrap(call, engine(), limits);
        let decoupled = is_stream.then(DecoupledRequests::default);
        let reply = match route {
            Route::Infer => {
                let method = |call| infer::unary(engine(), call).map_ok(respond).map_err(to_status);
                self.grpc(CompactingCodec::NEW, limits).unary(service_fn(method), call).await
            }
            Route::StreamInfer => {
                let replies = |call| infer::streaming(engine(), call, closing(), decoupled.clone().unwrap_or_default());
                let method = |call| ready(Ok(Response::new(replies(call))));
                self.grpc(CompactingCodec::NEW, limits).streaming(service_fn(method), call).await
            }
            Route::Forward(method) if method.is_server_streaming() => {
                let watch = |call: Request<_>| forward::watch(engine(), method.clone(), call.into_inner(), closing());
                self.grpc(PassThroughCodec, limits)
                    .server_streaming(service_fn(|call| ready(Ok(Response::new(watch(call))))), call)
                    .await
            }
            Route::Forward(method) => {
                let ask = |call: Request<_>| self.forward(method, call.into_inner());
                self.grpc(PassThroughCodec, limits).unary(service_fn(ask), call).await
            }
            Route::LegacyInfer => {
                let method = |call| self.legacy.infer(call).map_ok(respond).map_err(to_status);
                self.grpc(CompactingCodec::NEW, limits).unary(service_fn(method), call).await
            }
            Route::LegacyStreamInfer => {
                let method = |call| ready(Ok(Response::new(self.legacy.stream(call, closing()))));
                self.grpc(CompactingCodec::NEW, limits).streaming(service_fn(method), call).await
            }
            Route::LegacyForward(method) => {
                let ask = |call: Request<_>| self.legacy.forward(method.clone(), call.into_inner());
                self.grpc(PassThroughCodec, limits)
                    .unary(service_fn(|call| ask(call).map(Response::new).map(Ok)), call)
                    .await
            }
            Route::Reflection(service) => service.clone().oneshot(call).map(|Ok(reply)| reply).await,
        };
        let refusal = reply
            .extensions()
            .get()
            .filter(|_| message_bytes == self.max_message_bytes)
            .and_then(|status| too_large(status, &self.engine));
        match refusal {
            Some(refusal) => refusal.into_http(),
            None if is_stream || reply.extensions().get::<LargeReplyMarker>().is_some() => reply.map(|body| {
                StallWatchedBody::wrap(body, engine(), ClientInfo { connection, decoupled, timeout: self.body_timeout })
            }),
            None => reply,
        }
    }

    async fn forward(&self, method: &MethodDescriptor, request: Bytes) -> Result<Response<Bytes>, Status> {
        self.access.check_fields(method, &request).map_err(|refusal| self.forbid(refusal))?;
        forward::unary(Arc::clone(&self.engine), method.clone(), request).await.map(Response::new).map_err(to_status)
    }

    fn forbid(&self, refusal: Status) -> Status {
        self.engine.count_refusal("forbidden");
        refusal
    }

    fn grpc<C: Codec>(&self, codec: C, limits: BodyLimits) -> Grpc<C> {
        let grpc = Grpc::new(codec).max_decoding_message_size(limits.message_bytes);
        [CompressionEncoding::Gzip, CompressionEncoding::Deflate].into_iter().fold(grpc, |grpc, encoding| {
            let grpc = grpc.accept_compressed(encoding);
            if self.compresses { grpc.send_compressed(encoding) } else { grpc }
        })
    }

    /// Refuses a call on a connection over the limit, unless it is a health check.
    fn check_admission(&self, method: &str, call: &HttpRequest) -> Result<(), Status> {
        match call.extensions().get() {
            Some(ConnectionAdmission::WithinLimit(state)) => state.has_called.store(true, Relaxed),
            _ if HEALTH_METHODS.contains(&method) => {}
            _ => {
                let problem = format!("the gRPC port has its limit of {} connections", self.max_connections);
                let fix = name_options("retry later, or raise --max-connections");
                return Err(Status::unavailable(format!("{problem}; {fix}")));
            }
        }
        Ok(())
    }
}

fn respond<M: Message>(message: M) -> Response<M> {
    let is_large = message.encoded_len() >= MIN_COUNTED_RESPONSE_BYTES;
    let mut response = Response::new(message);
    if is_large {
        response.extensions_mut().insert(LargeReplyMarker);
    }
    response
}

fn routes() -> Result<HashMap<String, Route>, Box<dyn std::error::Error>> {
    let mut routes = HashMap::new();
    for service in POOL.services() {
        for method in service.methods() {
            let path = format!("/{}/{}", service.full_name(), method.name());
            let route = match method.name() {
                "ModelInfer" => Route::Infer,
                "ModelStreamInfer" => Route::StreamInfer,
                "Infer" => Route::LegacyInfer,
                "StreamInfer" => Route::LegacyStreamInfer,
                _ if service.package_name() == legacy::PACKAGE => Route::LegacyForward(method),
                _ => Route::Forward(method),
            };
            routes.insert(path, route);
        }
    }
    let reflection = || Builder::configure().register_encoded_file_descriptor_set(DESCRIPTORS);
    let versions = [
        ("v1", BoxCloneSyncService::new(reflection().build_v1()?)),
        ("v1alpha", BoxCloneSyncService::new(reflection().build_v1alpha()?)),
    ];
    for (version, service) in versions {
        let path = format!("/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo");
        routes.insert(path, Route::Reflection(service));
    }
    Ok(routes)
}

/// Parses the `grpc-timeout` header, which is up to 8 digits and a unit.
fn timeout(call: &HttpRequest) -> Option<Duration> {
    let text = call.headers().get("grpc-timeout")?.to_str().ok()?;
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
