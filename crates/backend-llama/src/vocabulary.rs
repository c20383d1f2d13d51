//! Turns a prompt into tokens, and a token into bytes.

use std::cmp::Reverse;
use std::sync::Arc;

use nereid_sched::Token;
use nereid_status::Result;

use crate::ffi::TokenTraits;
use crate::model::Model;

/// A Unicode noncharacter that keeps a special token's text from being read as that token when it stands inside it. It is
/// dropped from the prompt. `ts/service/chat/special-tokens.ts` puts it into callers' texts.
const TOKEN_BREAK: char = '\u{fdd0}';

pub(crate) struct Vocabulary {
    pub(crate) model: Arc<Model>,
    pub(crate) tokens: Vec<(Box<[u8]>, TokenTraits)>,
    /// The tokens that end a generation.
    pub(crate) end_tokens: Vec<Token>,
    /// The special tokens by their first byte, longest first.
    special_tokens: [Vec<Token>; 256],
    longest_token_bytes: usize,
}

impl Vocabulary {
    pub(crate) fn new(model: Arc<Model>) -> Self {
        let tokens: Vec<_> = model.tokens().collect();
        let mut special_tokens = [const { Vec::new() }; 256];
        for (token, (bytes, _)) in
            (0..).zip(&tokens).filter(|(_, (bytes, traits))| traits.is_special && !bytes.is_empty())
        {
            special_tokens[usize::from(bytes[0])].push(token);
        }
        for group in &mut special_tokens {
            group.sort_by_key(|&token: &Token| Reverse(tokens[token as usize].0.len()));
        }
        Self {
            end_tokens: (0..).zip(&tokens).filter(|(_, (_, traits))| traits.ends_generation).map(|it| it.0).collect(),
            longest_token_bytes: tokens.iter().map(|(bytes, _)| bytes.len()).max().unwrap_or(0).max(1),
            special_tokens,
            tokens,
            model,
        }
    }

    pub(crate) fn bytes(&self, token: Token) -> &[u8] {
        &self.tokens[token as usize].0
    }

    pub(crate) fn traits(&self, token: Token) -> TokenTraits {
        self.tokens[token as usize].1
    }

    /// A lower bound on a prompt's tokens, which takes no time to find.
    pub(crate) fn fewest_tokens(&self, prompt: &str) -> usize {
        prompt.len() / self.longest_token_bytes
    }

    /// Tokenizes a prompt, and begins it with the model's first token unless a chat template has done so.
    pub(crate) fn tokenize(&self, prompt: &str) -> Result<Vec<Token>> {
        let mut tokens = if prompt.contains(TOKEN_BREAK) {
            self.tokenize_with_breaks(prompt)
        } else {
            self.model.tokenize(prompt, true)
        }?;
        if let Some(first) = self.model.first_token.filter(|first| tokens.first() != Some(first)) {
            tokens.insert(0, first);
        }
        Ok(tokens)
    }

    /// Splits a prompt at its special tokens as llama.cpp does, but removes the breaks before it tokenizes the rest.
    fn tokenize_with_breaks(&self, mut prompt: &str) -> Result<Vec<Token>> {
        let plain = |text: &str| self.model.tokenize(&text.replace(TOKEN_BREAK, ""), false);
        let mut tokens = Vec::new();
        while let Some((before, token, after)) = self.split_at_special(prompt) {
            let TokenTraits { strips_left, strips_right, .. } = self.traits(token);
            tokens.extend(plain(if strips_left { before.trim_ascii_end() } else { before })?);
            tokens.push(token);
            prompt = if strips_right { after.trim_ascii_start() } else { after };
        }
        tokens.extend(plain(prompt)?);
        Ok(tokens)
    }

    fn split_at_special<'a>(&self, text: &'a str) -> Option<(&'a str, Token, &'a str)> {
        text.char_indices().find_map(|(start, _)| {
            let rest = &text.as_bytes()[start..];
            let &token =
                self.special_tokens[usize::from(rest[0])].iter().find(|&&token| rest.starts_with(self.bytes(token)))?;
            Some((&text[..start], token, text.get(start + self.bytes(token).len()..)?))
        })
    }
}
