use nereid_status::{Error, Result};

use crate::Limits;
use crate::scanner::Scanner;

/// What a WebSocket message says of itself: enough to route it, and to name it in an error.
#[derive(Debug, Default)]
pub struct Envelope {
    pub id: Option<String>,
    pub model_name: Option<String>,
    pub model_version: Option<String>,
    pub traceparent: Option<String>,
    /// The id of a request to cancel.
    pub cancel: Option<String>,
    /// The first fault. The other fields hold whatever could be read all the same.
    pub fault: Option<Error>,
}

impl Envelope {
    /// Tensors are skimmed and not read, so this is cheap even for a large message.
    pub fn read(json: &[u8], limits: &Limits) -> Self {
        let mut envelope = Self::default();
        let read = Scanner::within(json, limits).object(|json, key| envelope.member(json, key));
        envelope.fault = envelope.fault.or(read.err().map(|error| error.about("the message's JSON")));
        envelope
    }

    fn member(&mut self, json: &mut Scanner, key: &str) -> Result<()> {
        let field = match key {
            "id" => &mut self.id,
            "model_name" => &mut self.model_name,
            "model_version" => &mut self.model_version,
            "traceparent" => &mut self.traceparent,
            "cancel" => &mut self.cancel,
            _ => return json.skim_value(),
        };
        if json.peek() == Some(b'"') {
            return json.string().map(|text| *field = Some(text.into_owned()));
        }
        // The id may yet follow.
        self.fault.get_or_insert_with(|| json.expected("a string").about(format!("'{key}'")));
        json.skim_value()
    }
}
