//! Encodes the response to `POST …/infer`.

use nereid_status::Result;
use nereid_tensor::Bytes;

use crate::Response;
use crate::elements::{self, close_list, write_integer, write_string, write_text};

/// How a request asked for its reply to be written.
#[derive(Clone, Debug, Default)]
pub struct V2ReplyOptions {
    pub(crate) id: String,
    pub(crate) binary_by_default: bool,
    /// The encoding of each output that the request named. `binary_by_default` does not apply to these.
    pub(crate) listed: Vec<(String, OutputEncoding)>,
    /// Whether to mark the reply as its request's last, as on a WebSocket.
    pub is_final: bool,
}

/// How a response carries one output's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OutputEncoding {
    Json,
    Binary,
    Shared,
}

impl V2ReplyOptions {
    pub fn all_binary() -> Self {
        Self { binary_by_default: true, ..Self::default() }
    }

    /// The number of elements that will be printed as JSON, as a measure of the cost of encoding.
    pub fn json_elements(&self, response: &Response) -> usize {
        let printed = response.outputs.iter().filter(|(name, _)| self.encoding(name) == OutputEncoding::Json);
        printed.map(|(_, tensor)| tensor.element_count()).sum()
    }

    fn encoding(&self, output: &str) -> OutputEncoding {
        let default = if self.binary_by_default { OutputEncoding::Binary } else { OutputEncoding::Json };
        self.listed.iter().find(|(name, _)| name == output).map_or(default, |&(_, encoding)| encoding)
    }
}

/// An encoded response: its JSON, and the binary tensors that follow that.
#[derive(Debug)]
pub struct EncodedResponse {
    pub json: Vec<u8>,
    /// The non-empty binary outputs, in order and not copied.
    pub binary: Vec<Bytes>,
}

pub fn encode_response(response: &Response, format: &V2ReplyOptions) -> Result<EncodedResponse> {
    let mut encoded = EncodedResponse { json: Vec::with_capacity(512), binary: Vec::new() };
    let out = &mut encoded.json;
    open_reply(out, response, &format.id);
    if format.is_final {
        write_text(out, r#""final":true,"#);
    }
    if !response.parameters.is_empty() {
        write_text(out, r#""parameters":{"#);
        response.parameters.write_members(out);
        close_list(out, b'}');
        out.push(b',');
    }
    write_text(out, r#""outputs":["#);
    for (name, tensor) in &response.outputs {
        write_text(out, r#"{"name":"#);
        write_string(out, name);
        write_text(out, r#","datatype":""#);
        write_text(out, tensor.datatype().name());
        write_text(out, r#"","shape":["#);
        for &size in tensor.shape() {
            write_integer(out, size);
            out.push(b',');
        }
        close_list(out, b']');
        match format.encoding(name) {
            OutputEncoding::Binary => {
                write_text(out, r#","parameters":{"binary_data_size":"#);
                write_integer(out, tensor.data().len());
                out.push(b'}');
                encoded.binary.extend(Some(tensor.data().clone()).filter(|data| !data.is_empty()));
            }
            OutputEncoding::Json => {
                write_text(out, r#","data":"#);
                elements::write(out, tensor).map_err(|error| error.about(format!("output '{name}'")))?;
            }
            OutputEncoding::Shared => {}
        }
        write_text(out, "},");
    }
    close_list(out, b']');
    out.push(b'}');
    Ok(encoded)
}

/// Starts a response's JSON object with its id, model name and version, followed by a comma.
pub(crate) fn open_reply(out: &mut Vec<u8>, response: &Response, id: &str) {
    out.push(b'{');
    if !id.is_empty() {
        write_text(out, r#""id":"#);
        write_string(out, id);
        out.push(b',');
    }
    write_text(out, r#""model_name":"#);
    write_string(out, &response.model_name);
    write_text(out, r#","model_version":""#);
    write_integer(out, response.model_version);
    write_text(out, r#"","#);
}
