//! Adds the library's option names to advice that names command-line flags, since a library's user has no flags.

use std::collections::HashMap;
use std::sync::OnceLock;

static OPTIONS_BY_FLAG: OnceLock<HashMap<String, String>> = OnceLock::new();

/// Sets the option that each flag stands for. Flags are written without their dashes. Only the first call has an effect.
pub fn set_option_names(options_by_flag: HashMap<String, String>) {
    OPTIONS_BY_FLAG.get_or_init(|| options_by_flag);
}

/// Follows each flag in `advice` with its option, as in `raise --max-sequences (the option maxSequences)`.
pub fn name_options(advice: &str) -> String {
    OPTIONS_BY_FLAG.get().map_or_else(|| advice.into(), |options| annotate(advice, options))
}

fn annotate(advice: &str, options_by_flag: &HashMap<String, String>) -> String {
    let annotate_word = |word: &str| {
        let (argument, punctuation) = word.split_at(word.trim_end_matches([',', ';']).len());
        let option = options_by_flag.get(argument.strip_prefix("--")?.split('=').next()?)?;
        Some(format!("{argument} (the option {option}){punctuation}"))
    };
    advice.split(' ').map(|word| annotate_word(word).unwrap_or_else(|| word.into())).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_known_flag_gets_its_option_after_its_value_and_before_punctuation() {
        let options = HashMap::from([("max-size".into(), "grpc.maxSize".into())]);
        assert_eq!(
            annotate("raise --max-size, or pass --max-size=a,b or --max-size-total", &options),
            "raise --max-size (the option grpc.maxSize), or pass --max-size=a,b (the option grpc.maxSize) or --max-size-total"
        );
    }
}
