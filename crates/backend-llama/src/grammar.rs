//! Constrained decoding, on llguidance: which tokens keep an answer within a JSON schema or another grammar.

use std::sync::Arc;
use std::thread;

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};
use nereid_sched::Token;
use nereid_status::{Error, Result};
use serde_json::{Value, json};

use crate::ffi::TokenTraits;
use crate::vocabulary::Vocabulary;

/// The white space that may stand between the parts of JSON. Without a bound, a small model may write nothing else.
const JSON_WHITE_SPACE: &str = r" ?|\n[ \t]{0,20}";

/// llguidance recurses along a chain of references or rules, so the compiler's stack is sized by the grammar's length.
/// Only the pages that are reached take memory.
const BASE_STACK_BYTES: usize = 4 << 20;
const STACK_BYTES_PER_BYTE: usize = 1024;

/// Reads the value of vLLM's `structured_outputs`, which has one member.
pub(crate) fn read_grammar(structured_outputs: Value) -> Option<TopLevelGrammar> {
    // Triton's clients send the object, and vLLM's the schema, as JSON text.
    let parse =
        |value: Value| if let Value::String(text) = value { serde_json::from_str(&text).ok() } else { Some(value) };
    let Value::Object(members) = parse(structured_outputs)? else { return None };
    let [(kind, value)] =
        members.into_iter().filter(|(_, value)| !value.is_null()).collect::<Vec<_>>().try_into().ok()?;
    let mut schema = match (kind.as_str(), value) {
        ("regex", Value::String(pattern)) => return Some(TopLevelGrammar::from_regex(&pattern)),
        ("grammar", Value::String(lark)) => return Some(TopLevelGrammar::from_lark(lark)),
        ("choice", Value::Array(texts)) if !texts.is_empty() && texts.iter().all(Value::is_string) => {
            let choices: Vec<String> = texts.iter().map(Value::to_string).collect();
            return Some(TopLevelGrammar::from_lark(format!("start: {}", choices.join(" | "))));
        }
        ("json_object", Value::Bool(true)) => json!({ "type": "object" }),
        ("json", schema) => parse(schema).filter(Value::is_object)?,
        _ => return None,
    };
    schema["x-guidance"] = json!({ "whitespace_pattern": JSON_WHITE_SPACE });
    Some(TopLevelGrammar::from_json_schema(schema))
}

/// Compiles grammars for one vocabulary.
pub(crate) struct GrammarCompiler(ParserFactory);

impl GrammarCompiler {
    pub(crate) fn new(vocabulary: &Vocabulary) -> Result<Self> {
        let end_tokens: Vec<u32> = vocabulary.end_tokens.iter().map(|&token| token as u32).collect();
        let &[end, ..] = &end_tokens[..] else {
            return Err(Error::unsupported("the model has no token that ends a text, so it cannot follow a grammar"));
        };
        let marked = |(bytes, traits): &(Box<[u8]>, TokenTraits)| {
            let marker = (traits.is_special || traits.ends_generation).then_some(TokTrie::SPECIAL_TOKEN_MARKER);
            marker.into_iter().chain(bytes.iter().copied()).collect()
        };
        let words: Vec<Vec<u8>> = vocabulary.tokens.iter().map(marked).collect();
        let trie = TokTrie::from(&TokRxInfo::new(words.len() as u32, end), &words).with_eos_tokens(&end_tokens);
        let tokenizer: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
        let mut factory = ParserFactory::new_simple(&tokenizer).map_err(|error| Error::internal(error.to_string()))?;
        factory.quiet().limits_mut().verbose_errors = false;
        Ok(Self(factory))
    }

    pub(crate) fn compile(&self, grammar: TopLevelGrammar) -> Result<GrammarState> {
        let bytes = serde_json::to_vec(&grammar).map_or(0, |json| json.len());
        let compile = || {
            let mut matcher = Matcher::new(Ok(self.0.create_parser(grammar).map_err(unenforceable)?));
            // A grammar that is too complex for its first token fails here, where it holds up no other answer.
            matcher.compute_mask_or_eos().map_err(unenforceable)?;
            Ok(GrammarState(matcher))
        };
        thread::scope(|scope| {
            let builder = thread::Builder::new().stack_size(BASE_STACK_BYTES + bytes * STACK_BYTES_PER_BYTE);
            let compiling = builder.spawn_scoped(scope, compile).map_err(|error| {
                Error::unavailable(format!("no thread can be started to compile the grammar: {error}"))
            })?;
            compiling.join().unwrap_or_else(|_| Err(unenforceable("its compiler failed")))
        })
    }
}

/// How far one answer has come in its grammar.
pub(crate) struct GrammarState(Matcher);

impl Clone for GrammarState {
    fn clone(&self) -> Self {
        Self(self.0.deep_clone())
    }
}

impl GrammarState {
    /// Rules out the tokens that cannot come next.
    pub(crate) fn mask(&mut self, logits: &mut [f32]) -> Result<()> {
        let allowed = self.0.compute_mask_or_eos().map_err(unenforceable)?;
        for (_, logit) in (0..).zip(logits).filter(|&(token, _)| !allowed.is_allowed(token)) {
            *logit = f32::NEG_INFINITY;
        }
        Ok(())
    }

    /// Takes the next token, and returns whether nothing can follow it.
    pub(crate) fn advance(&mut self, token: Token) -> Result<bool> {
        self.0.consume_token(token as u32).map_err(unenforceable)?;
        Ok(self.0.is_stopped())
    }
}

fn unenforceable(error: impl ToString) -> Error {
    let text = error.to_string();
    // The other lines quote the grammar.
    let causes = text.lines().enumerate().filter(|&(index, line)| index == 0 || line.starts_with("error: "));
    let cause = causes.map(|(_, line)| line).collect::<Vec<_>>().join(" ");
    Error::invalid(format!("the schema or grammar cannot be enforced: {cause:.300}")).with_reason("bad-grammar")
}
