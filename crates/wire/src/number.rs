//! Parses a number at the start of a text. Each function returns the value and its length in bytes, or `None` if there
//! is no number that fits the type.

use fast_float2::FastFloat;

use crate::digits;

/// Parses a whole number exactly, in any spelling: `7`, `7.0` and `0.7e1`, but not `7.5`.
#[inline(always)]
pub(crate) fn integer(text: &[u8]) -> Option<(i128, usize)> {
    let sign = usize::from(text.first() == Some(&b'-'));
    let mut magnitude = 0_u64;
    let mut end = sign;
    while let Some(&digit @ b'0'..=b'9') = text.get(end)
        && let Some(longer) = magnitude.checked_mul(10).and_then(|tens| tens.checked_add(u64::from(digit - b'0')))
    {
        magnitude = longer;
        end += 1;
    }
    let (magnitude, end) = match text.get(end) {
        _ if end == sign => return None,
        // After more digits than fit, an exponent may still bring the number into range.
        Some(b'.' | b'e' | b'E' | b'0'..=b'9') => whole_decimal(text, sign)?,
        _ => (magnitude, end),
    };
    let magnitude = i128::from(magnitude);
    Some((if sign == 1 { -magnitude } else { magnitude }, end))
}

/// Parses a whole number that has a point or exponent, digit by digit, since a float would round it above 2^53.
#[inline(never)]
fn whole_decimal(text: &[u8], start: usize) -> Option<(u64, usize)> {
    let (_, end) = fast_float2::parse_partial::<f64, _>(text).ok()?;
    let token = str::from_utf8(&text[start..end]).ok()?;
    let (mantissa, exponent) = token.split_once(['e', 'E']).unwrap_or((token, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    // An exponent that overflows an `i32` is taken as the largest, so that only zero is accepted with it.
    let point = i64::from(exponent.parse().unwrap_or(i32::MAX)) + whole.len() as i64;
    let mut value = 0_u64;
    for (place, digit) in (1..).zip(whole.bytes().chain(fraction.bytes())).filter(|&(_, digit)| digit != b'0') {
        let weight = 10_u64.checked_pow(u32::try_from(point - place).ok()?)?;
        value = value.checked_add(weight.checked_mul(u64::from(digit - b'0'))?)?;
    }
    Some((value, end))
}

/// Parses a float and narrows it to `T`. `NaN` and `Infinity` are accepted, but a finite number that overflows is not.
#[inline]
pub(crate) fn float<F: FastFloat, T: Copy + Into<f64>>(text: &[u8], narrow: impl Fn(F) -> T) -> Option<(T, usize)> {
    let (value, end) = fast_float2::parse_partial::<F, _>(text).ok()?;
    let value = narrow(value);
    let overflowed = value.into().is_infinite() && !text[end - 1].is_ascii_alphabetic();
    (!overflowed).then_some((value, end))
}

/// Parses what [`float`] does for an `f32`, and faster if the number has no exponent.
#[inline(always)]
pub(crate) fn single(text: &[u8]) -> Option<(f32, usize)> {
    plain_single(text).or_else(|| float(text, |value: f32| value))
}

/// Parses `-12.345` by bounding it between two `f64`s. If both round to the same `f32`, so does the number. Returns
/// `None` if they do not, and for any other spelling.
#[inline(always)]
fn plain_single(text: &[u8]) -> Option<(f32, usize)> {
    /// More than the relative error of the few `f64` operations below.
    const ERROR: f64 = 8.0 * f64::EPSILON;
    const LAST_PLACE: f64 = 1e-16;

    let is_negative = *text.first()? == b'-';
    let sign = usize::from(is_negative);
    let mut end = sign;
    let mut whole = 0_u32;
    while let digit @ b'0'..=b'9' = *text.get(end)? {
        whole = whole.checked_mul(10)?.checked_add(u32::from(digit - b'0'))?;
        end += 1;
    }
    if end == sign {
        return None;
    }
    let mut fraction = 0;
    let mut is_cut = false;
    if text[end] == b'.' {
        let ([first, second], places) = digits::leading(*text[end + 1..].first_chunk()?);
        fraction = (digits::join(first) * 100_000_000 + digits::join(second)) as i64;
        end += 1 + places;
        is_cut = places == 16;
        if is_cut {
            end += digits::leading(*text[end..].first_chunk()?).1;
        }
    }
    if matches!(text.get(end)?, b'0'..=b'9' | b'e' | b'E') {
        return None;
    }
    let bound = |fraction: i64, factor: f64| ((f64::from(whole) + fraction as f64 * LAST_PLACE) * factor) as f32;
    let low = bound(fraction, 1.0 - ERROR);
    let high = bound(fraction + i64::from(is_cut), 1.0 + ERROR);
    (low == high).then_some((f32::from_bits(low.to_bits() | u32::from(is_negative) << 31), end))
}
