//! Whether a member of a body is a misspelling of an input's name.

/// The edit cost of an inserted or missing letter. A substitution costs more, since it often makes another word, as in
/// `min_len` and `max_len`.
const INSERTION: usize = 2;
const SWAP: usize = 2;
const SUBSTITUTION: usize = 3;

/// Whether `key` and `name` differ only in case and separators, as `textPair` and `text_pair` do.
pub(crate) fn is_same_but_for_style(key: &str, name: &str) -> bool {
    letters(key).eq(letters(name))
}

/// Whether `key` is `name` but for case, separators or a typo. A longer name allows more edits.
pub(crate) fn is_near(key: &str, name: &str) -> bool {
    let name: Vec<char> = letters(name).collect();
    let budget = match name.len() {
        0..=2 => 0,
        3..=4 => INSERTION,
        5..=7 => SUBSTITUTION,
        _ => 2 * INSERTION,
    };
    let key: Vec<char> = letters(key).take(name.len() + budget + 1).collect();
    is_within(&key, &name, budget)
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|letter| !"_-. ".contains(*letter)).map(|letter| letter.to_ascii_lowercase())
}

/// Whether the weighted edit distance between two words is at most `budget`.
fn is_within(one: &[char], other: &[char], budget: usize) -> bool {
    let shared = one.iter().zip(other).take_while(|(a, b)| a == b).count();
    let one = &one[shared..];
    let other = &other[shared..];
    let edit = |from_one: usize, from_other: usize, cost: usize| {
        let rest = one.get(from_one..).zip(other.get(from_other..));
        rest.zip(budget.checked_sub(cost)).is_some_and(|((one, other), left)| is_within(one, other, left))
    };
    let is_swapped = matches!((one, other), ([a, b, ..], [c, d, ..]) if a == d && b == c);
    (one.is_empty() && other.is_empty())
        || edit(1, 0, INSERTION)
        || edit(0, 1, INSERTION)
        || edit(1, 1, SUBSTITUTION)
        || (is_swapped && edit(2, 2, SWAP))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typos_are_near() {
        for key in ["textPair", "TEXT-PAIR", "text_pairs", "txt_pair", "text_piar", "text_pear", "test_pair"] {
            assert!(is_near(key, "text_pair"), "{key}");
        }
    }

    #[test]
    fn other_words_are_not() {
        for (key, name) in [("top_p", "top_k"), ("min_tokens", "max_tokens"), ("y", "x"), ("text", "text_pair")] {
            assert!(!is_near(key, name), "{key}");
        }
    }
}
