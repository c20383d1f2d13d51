//! Covers a long text with overlapping windows of tokens.

use std::ops::Range;

use tokenizers::Encoding;

/// Where each window lies in a text of `length` tokens. Neighbours share `stride` tokens, which must be fewer than
/// `size`. The last window is the shortest, unless `fills_last` has it start early enough to need no padding.
pub(super) fn ranges(
    length: usize,
    size: usize,
    stride: usize,
    fills_last: bool,
) -> impl Iterator<Item = Range<usize>> {
    let step = size - stride;
    let excess = length.saturating_sub(size);
    let last = if fills_last { excess } else { excess.next_multiple_of(step) };
    (0..last).step_by(step).chain([last]).map(move |start| start..length.min(start + size))
}

pub(super) fn slice(whole: &Encoding, range: &Range<usize>) -> Encoding {
    Encoding::new(
        whole.get_ids()[range.clone()].into(),
        whole.get_type_ids()[range.clone()].into(),
        whole.get_tokens()[range.clone()].into(),
        whole.get_word_ids()[range.clone()].into(),
        whole.get_offsets()[range.clone()].into(),
        whole.get_special_tokens_mask()[range.clone()].into(),
        whole.get_attention_mask()[range.clone()].into(),
        Vec::new(),
        Default::default(),
    )
}
