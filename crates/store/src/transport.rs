//! An HTTP layer under `object_store`, which exposes neither a response's checksums nor the details of an error.

use std::fmt;

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use reqwest::StatusCode;

use crate::checksum::Checksum;

/// An HTTP error response that a retry would not change.
#[derive(Debug)]
pub(crate) struct PermanentHttpError {
    pub(crate) status: StatusCode,
    pub(crate) region: Option<String>,
    host: String,
    pub(crate) summary: String,
}

impl fmt::Display for PermanentHttpError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.summary.is_empty() { "" } else { ": " };
        write!(f, "{} answered {}{separator}{}", self.host, self.status, self.summary)
    }
}

impl std::error::Error for PermanentHttpError {}

#[derive(Debug)]
pub(crate) struct StoredCompressed;

impl fmt::Display for StoredCompressed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("it is stored with Content-Encoding: gzip")
    }
}

impl std::error::Error for StoredCompressed {}

/// Makes `object_store` send its requests through [`ResponseInspectingClient`].
#[derive(Debug)]
pub(crate) struct InspectingClientConnector;

impl HttpConnector for InspectingClientConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        // Installing fails only if a crypto provider is installed already.
        #[allow(deprecated, reason = "the other provider needs a second library of C and assembly")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        Ok(HttpClient::new(ResponseInspectingClient(ReqwestConnector::default().connect(options)?)))
    }
}

/// An HTTP client that records each response's checksum, and strips secrets from error bodies.
#[derive(Debug)]
struct ResponseInspectingClient(HttpClient);

#[async_trait]
impl HttpService for ResponseInspectingClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let host = request.uri().host().unwrap_or_default().to_owned();
        let (mut head, body) = self.0.execute(request).await?.into_parts();
        let status = head.status;
        // Google decompresses such an object on the way, so it has neither its listed size nor its checksum.
        if status.is_success() && head.headers.get("x-goog-stored-content-encoding").is_some_and(|it| it == "gzip") {
            return Err(HttpError::new(HttpErrorKind::Unknown, StoredCompressed));
        }
        if status.is_success() {
            if let Some(checksum) = Checksum::stated(status, &head.headers) {
                head.extensions.insert(checksum);
            }
            return Ok(HttpResponse::from_parts(head, body));
        }
        let summary = summarize(&String::from_utf8_lossy(&body.bytes().await.unwrap_or_default()));
        if status.is_server_error() || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS) {
            return Ok(HttpResponse::from_parts(head, summary.into()));
        }
        let region = head.headers.get("x-amz-bucket-region").and_then(|value| value.to_str().ok()).map(str::to_owned);
        Err(HttpError::new(HttpErrorKind::Unknown, PermanentHttpError { status, region, host, summary }))
    }
}

/// Extracts the code and first line of an error body. The rest may echo the request, with its session token.
fn summarize(body: &str) -> String {
    let between = |open: &str, close: &str| body.split_once(open)?.1.split_once(close)?.0.lines().next();
    let oauth_code = || between("\"error\":", ",")?.trim().strip_prefix('"')?.split('"').next();
    let parts = [between("<Code>", "</Code>").or_else(oauth_code), between("<Message>", "</Message>")];
    let summary = parts.into_iter().flatten().collect::<Vec<_>>().join(": ");
    summary.trim_end_matches('.').chars().take(300).collect()
}

#[cfg(test)]
mod tests {
    use super::summarize;

    #[test]
    fn a_summary_leaves_out_the_echoed_request() {
        let s3 = "<Error><Code>SignatureDoesNotMatch</Code><Message>Check your key.</Message>\
                  <CanonicalRequest>x-amz-security-token:TOKEN</CanonicalRequest></Error>";
        assert_eq!(summarize(s3), "SignatureDoesNotMatch: Check your key");
        assert_eq!(summarize(r#"{"error": "invalid_grant", "error_description": "TOKEN"}"#), "invalid_grant");
        assert_eq!(summarize("<html>GET /?sig=TOKEN was blocked</html>"), "");
    }
}
