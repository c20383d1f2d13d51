//! Frames the reply of a unary call. tonic frames those of streams, with buffers and boxed streams that would cost a
//! unary call more than its inference.

use std::convert::Infallible;

use bytes::{BufMut, Bytes};
use futures_util::stream;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};
use http_body::Frame;
use http_body_util::StreamBody;
use nereid_wire::ContentCoding;
use prost::Message;
use tonic::Status;
use tonic::body::Body;

use crate::request_body::{COMPRESSED, GRPC_ENCODING, PREFIX_BYTES};

/// The first compression in the call's `grpc-accept-encoding` that the server has.
pub(crate) fn accepted_encoding(headers: &HeaderMap) -> Option<&'static str> {
    let mut names = headers.get("grpc-accept-encoding")?.to_str().ok()?.split(',');
    names.find_map(|name| ["gzip", "deflate"].into_iter().find(|&known| known == name.trim()))
}

/// Encodes a message after room for its prefix, as [`response`] takes it.
pub(crate) fn encode(message: &impl Message) -> Vec<u8> {
    let mut framed = Vec::with_capacity(PREFIX_BYTES + message.encoded_len());
    framed.put_bytes(0, PREFIX_BYTES);
    message.encode(&mut framed).expect("a Vec has room for any message");
    framed
}

/// Like [`encode`], for a message that is already encoded.
pub(crate) fn copy(message: &[u8]) -> Vec<u8> {
    [&[0; PREFIX_BYTES], message].concat()
}

/// Compresses a message if there is an `encoding`, fills in its prefix, and adds the headers.
pub(crate) fn response(mut framed: Vec<u8>, encoding: Option<&'static str>) -> Result<http::Response<Bytes>, Status> {
    let mut response = http::Response::new(Bytes::new());
    response.headers_mut().insert(CONTENT_TYPE, const { HeaderValue::from_static("application/grpc") });
    if let Some(name) = encoding {
        framed = copy(&ContentCoding::named(name).compress(&framed[PREFIX_BYTES..])?);
        framed[0] = COMPRESSED;
        response.headers_mut().insert(GRPC_ENCODING, HeaderValue::from_static(name));
    }
    let length = framed.len() - PREFIX_BYTES;
    let too_long = |_| Status::resource_exhausted(format!("a reply of {length} bytes exceeds gRPC's limit of 4 GiB"));
    framed[1..PREFIX_BYTES].copy_from_slice(&u32::try_from(length).map_err(too_long)?.to_be_bytes());
    *response.body_mut() = framed.into();
    Ok(response)
}

/// The body of a successful call whose one message is `framed`.
pub(crate) fn body(framed: Bytes) -> Body {
    let frames = [Frame::data(framed), Frame::trailers(ok_trailers())];
    Body::new(StreamBody::new(stream::iter(frames.map(Ok::<_, Infallible>))))
}

pub(crate) fn ok_trailers() -> HeaderMap {
    let mut trailers = HeaderMap::with_capacity(1);
    trailers.insert(const { HeaderName::from_static("grpc-status") }, const { HeaderValue::from_static("0") });
    trailers
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::ModelInferResponse;

    fn reply() -> Vec<u8> {
        encode(&ModelInferResponse { model_name: "abc".into(), ..ModelInferResponse::default() })
    }

    #[test]
    fn a_message_follows_its_flag_and_length() {
        let response = response(reply(), None).unwrap();
        assert_eq!(response.body(), &b"\0\0\0\0\x05\x0a\x03abc"[..]);
        assert_eq!(response.headers().get(GRPC_ENCODING), None);
    }

    #[test]
    fn a_compressed_message_is_flagged_and_has_its_compressed_length() {
        let response = response(reply(), Some("gzip")).unwrap();
        let (prefix, compressed) = response.body().split_at(5);
        assert_eq!(prefix, [1, 0, 0, 0, compressed.len() as u8]);
        assert_eq!(response.headers()[GRPC_ENCODING], "gzip");
        let mut message = Vec::new();
        assert!(ContentCoding::Gzip.decompressor(compressed.to_vec()).step(&mut message).unwrap());
        assert_eq!(message, b"\x0a\x03abc");
    }

    #[test]
    fn the_callers_first_known_encoding_is_chosen() {
        for (offer, chosen) in [("zstd, deflate,gzip", Some("deflate")), ("identity,gzip", Some("gzip")), ("br", None)]
        {
            let mut headers = HeaderMap::new();
            headers.insert("grpc-accept-encoding", HeaderValue::from_static(offer));
            assert_eq!(accepted_encoding(&headers), chosen, "{offer}");
        }
    }
}
