use nereid_status::{Error, Result};

use crate::RequestSizeLimits;
use crate::scanner::JsonScanner;

/// The top-level fields of a WebSocket message that are needed to route it, and to address an error about it.
#[derive(Debug, Default)]
pub struct WebSocketRoutingFields {
    pub id: Option<String>,
    pub model_name: Option<String>,
    pub model_version: Option<String>,
    pub traceparent: Option<String>,
    /// The id of a request to cancel.
    pub cancel: Option<String>,
    /// The first error in the message. The other fields still hold whatever could be read.
    pub fault: Option<Error>,
}

impl WebSocketRoutingFields {
    /// Reads a message's envelope. Tensors are skipped without parsing, so this is cheap even for a large message.
    pub fn read(json: &[u8], limits: &RequestSizeLimits) -> Self {
        let mut envelope = Self::default();
        let read = JsonScanner::within(json, limits).object(|json, key| envelope.member(json, key));
        envelope.fault = envelope.fault.or(read.err().map(|error| error.about("the message's JSON")));
        envelope
    }

    fn member(&mut self, json: &mut JsonScanner, key: &str) -> Result<()> {
        let field = match key {
            "id" => &mut self.id,
            "model_name" => &mut self.model_name,
            "model_version" => &mut self.model_version,
            "traceparent" => &mut self.traceparent,
            "cancel" => &mut self.cancel,
            _ => return json.skip_value_unchecked(),
        };
        if json.peek() == Some(b'"') {
            return json.string().map(|text| *field = Some(text.into_owned()));
        }
        // Keep reading after the error, since the id to report it under may come later.
        self.fault.get_or_insert_with(|| json.expected("a string").about(format!("'{key}'")));
        json.skip_value_unchecked()
    }
}
