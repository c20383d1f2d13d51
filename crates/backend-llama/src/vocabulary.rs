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
    /// The markup that is not classed as special, such as gpt-oss's `<|start|>`. A bar tells it from words and HTML tags.
    user_defined_markup: Vec<String>,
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
        let markup = tokens.iter().filter(|(bytes, traits)| traits.is_user_defined && bytes.contains(&b'|'));
        Self {
            user_defined_markup: markup.map(|(bytes, _)| String::from_utf8_lossy(bytes).into()).collect(),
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
        let mut tokens = Vec::new();
        while let Some((before, token, after)) = self.split_at_special(prompt) {
            let TokenTraits { strips_left, strips_right, .. } = self.traits(token);
            tokens.extend(self.tokenize_plain(if strips_left { before.trim_ascii_end() } else { before })?);
            tokens.push(token);
            prompt = if strips_right { after.trim_ascii_start() } else { after };
        }
        tokens.extend(self.tokenize_plain(prompt)?);
        Ok(tokens)
    }

    /// Tokenizes text that has no special token. It is cut wherever a break stands inside user-defined markup.
    fn tokenize_plain(&self, with_breaks: &str) -> Result<Vec<Token>> {
        let text = with_breaks.replace(TOKEN_BREAK, "");
        let mut breaks = Vec::new();
        for piece in with_breaks.split(TOKEN_BREAK) {
            breaks.push(breaks.last().unwrap_or(&0) + piece.len());
        }
        let break_inside = |(start, markup): (usize, &str)| {
            breaks.get(breaks.partition_point(|&at| at <= start)).copied().filter(|&at| at < start + markup.len())
        };
        let found = self.user_defined_markup.iter().flat_map(|markup| text.match_indices(markup.as_str()));
        let mut cuts: Vec<usize> = found.filter_map(break_inside).chain([0, text.len()]).collect();
        cuts.sort_unstable();
        let pieces = cuts.windows(2).map(|cut| self.model.tokenize(&text[cut[0]..cut[1]], false));
        Ok(pieces.collect::<Result<Vec<_>>>()?.concat())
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
