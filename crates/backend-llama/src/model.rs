//! A model's weights and tokenizer, which the instances on one device share.

use std::path::Path;
use std::{ptr, slice};

use nereid_backend::{OwnedHandle, c_path};
use nereid_sched::Token;
use nereid_status::{Error, Result};

use crate::ffi::{BridgeFunctionTable, ModelSettings, OpaqueModel, TokenTraits};
use crate::runtime::api;

pub(crate) struct Model {
    pub(crate) api: &'static BridgeFunctionTable,
    pub(crate) handle: OwnedHandle<OpaqueModel>,
    pub(crate) vocabulary_size: usize,
    /// The token that every text must begin with, if there is one.
    pub(crate) first_token: Option<Token>,
    /// The tokens that must never be sampled.
    pub(crate) suppressed: Vec<Token>,
    pub(crate) can_rewind: bool,
}

impl Model {
    /// `device` is a CUDA ordinal, or one of the bridge's `DEVICE_*`. With no `gpu_layers`, a GPU gets all layers.
    pub(crate) fn load(file: &Path, device: i32, gpu_layers: Option<u16>, maps_weights: bool) -> Result<Self> {
        let api = api()?;
        let path = c_path(file)?;
        let gpu_layers = gpu_layers.map_or(-1, i32::from);
        let settings = ModelSettings { path: path.as_ptr(), device, gpu_layers, maps_weights };
        let mut raw = ptr::null_mut();
        // SAFETY: the path outlives the call, and on success `raw` is a new model.
        let (handle, traits) = unsafe {
            (api.load_model)(&settings, &mut raw).check()?;
            (OwnedHandle::new(raw, api.free_model), (api.model_traits)(raw))
        };
        if !traits.is_generator {
            let help =
                "the llama backend serves decoder-only language models; `nereid pull` others from their own weights";
            return Err(Error::unsupported("it does not generate text one token at a time").with_help(help));
        }
        let suppressed = match traits.suppressed_count {
            // SAFETY: the model owns that many tokens.
            count @ 1.. => unsafe { slice::from_raw_parts(traits.suppressed, count as usize) }.to_vec(),
            _ => Vec::new(),
        };
        Ok(Self {
            api,
            handle,
            vocabulary_size: traits.vocabulary_size as usize,
            first_token: (traits.first_token >= 0).then_some(traits.first_token),
            suppressed,
            can_rewind: traits.can_rewind,
        })
    }

    /// Each token's text and traits, in the order of their ids.
    pub(crate) fn tokens(&self) -> impl Iterator<Item = (Box<[u8]>, TokenTraits)> {
        (0..self.vocabulary_size as Token).map(|token| {
            let model = self.handle.raw();
            // SAFETY: the token is in the vocabulary, and each buffer has the capacity that is passed with it.
            unsafe {
                let length = (self.api.token_bytes)(model, token, [].as_mut_ptr(), 0).abs();
                let mut bytes = vec![0; length as usize];
                (self.api.token_bytes)(model, token, bytes.as_mut_ptr(), length);
                (bytes.into(), (self.api.token_traits)(model, token))
            }
        })
    }

    /// Tokenizes `text` with nothing added. Without `parses_special`, a special token's text is ordinary text.
    pub(crate) fn tokenize(&self, text: &str, parses_special: bool) -> Result<Vec<Token>> {
        let length = i32::try_from(text.len()).map_err(|_| Error::invalid("the prompt is longer than 2 GiB"))?;
        let mut count = length / 2;
        loop {
            let mut tokens = vec![0; count.unsigned_abs() as usize];
            count = count.abs();
            let (model, text) = (self.handle.raw(), text.as_ptr());
            // SAFETY: the text and the tokens have the sizes that are passed with them.
            unsafe { (self.api.tokenize)(model, text, length, parses_special, tokens.as_mut_ptr(), &mut count) }
                .check()?;
            if let Ok(count) = usize::try_from(count) {
                tokens.truncate(count);
                return Ok(tokens);
            }
        }
    }
}
