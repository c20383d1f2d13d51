//! Prints a number at the start of a [`Slot`]. Each function returns the text's length, and may overwrite what follows.
//!
//! `itoa` and `zmij` define the text. They print into a buffer of their own, and moving it costs as much as finding the
//! digits, so the commonest numbers are printed here, in place and with stores of a fixed size.

use std::hint::select_unpredictable;

use crate::digits::{self, ZEROS};

/// Room for any number and a separator.
pub(crate) type Slot = [u8; SLOT_BYTES];
pub(crate) const SLOT_BYTES: usize = 32;

const EIGHT_DIGITS: u32 = 100_000_000;
const POWERS_OF_FIVE: [u64; 16] = {
    let mut powers = [1; 16];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = 5 * powers[exponent - 1];
        exponent += 1;
    }
    powers
};

#[inline]
pub(crate) fn text(slot: &mut Slot, text: &str) -> usize {
    slot[..text.len()].copy_from_slice(text.as_bytes());
    text.len()
}

#[inline]
pub(crate) fn integer(slot: &mut Slot, value: impl itoa::Integer + Into<i128>) -> usize {
    let wide = value.into();
    match u32::try_from(wide.unsigned_abs()) {
        Ok(magnitude @ ..EIGHT_DIGITS) => short_integer(slot, wide < 0, magnitude),
        _ => text(slot, itoa::Buffer::new().format(value)),
    }
}

/// Prints a sign and up to eight digits.
#[inline]
fn short_integer(slot: &mut Slot, is_negative: bool, magnitude: u32) -> usize {
    let sign = usize::from(is_negative);
    slot[0] = b'-';
    if magnitude < 10 {
        slot[sign] = b'0' + magnitude as u8;
        return sign + 1;
    }
    let digits = digits::split(magnitude);
    let leading_zeros = digits.trailing_zeros() as usize / 8;
    store(slot, sign, digits >> (8 * leading_zeros));
    sign + 8 - leading_zeros
}

#[inline]
fn store(slot: &mut Slot, at: usize, digits: u64) {
    slot[at..at + 8].copy_from_slice(&(digits ^ ZEROS).to_le_bytes());
}

/// Prints the fewest digits that read back as the same value.
pub(crate) fn float(slot: &mut Slot, value: impl zmij::Float + Into<f64>) -> usize {
    match value.into() {
        wide if wide.is_finite() => text(slot, zmij::Buffer::new().format_finite(value)),
        f64::INFINITY => text(slot, "Infinity"),
        f64::NEG_INFINITY => text(slot, "-Infinity"),
        _ => text(slot, "NaN"),
    }
}

/// Prints what [`float`] does, and faster from 2^-19 to 2^23, where there is no exponent and 64 bits are exact.
#[inline(always)]
pub(crate) fn single(slot: &mut Slot, value: f32) -> usize {
    // The magnitude is `significand / 2^fraction_bits`.
    let significand = u64::from(value.to_bits() & 0x7f_ffff | 0x80_0000);
    let fraction_bits = 150_u32.wrapping_sub(value.to_bits() >> 23 & 0xff);
    if !(1..=42).contains(&fraction_bits) {
        return float(slot, value);
    }
    let point = short_integer(slot, value.is_sign_negative(), (significand >> fraction_bits) as u32);
    let (fraction, places) = shortest_fraction(significand & ((1 << fraction_bits) - 1), fraction_bits);
    // The fraction is leading zeros and up to nine digits. The last eight places, or all if fewer, are one word.
    let last_digits = digits::split(fraction % EIGHT_DIGITS) >> (8 * 8_usize.saturating_sub(places));
    let before_last = point + places.saturating_sub(8);
    store(slot, point + 1, 0);
    slot[before_last] = b'0' + (fraction / EIGHT_DIGITS) as u8;
    store(slot, before_last + 1, last_digits);
    slot[point] = b'.';
    if last_digits == 0 {
        before_last.max(point + 1) + 1
    } else {
        before_last + 9 - last_digits.leading_zeros() as usize / 8
    }
}

/// The shortest decimal that rounds to `fraction / 2^bits`, as its digits and its number of places.
///
/// The method is Giulietti's Schubfach. At the number of places where neighbouring floats are 1 to 10 units apart, the
/// decimals that round to this one include at most one multiple of ten, which is then the shortest. Without one, all
/// are equally long, and the nearest is taken.
#[inline]
fn shortest_fraction(fraction: u64, bits: u32) -> (u32, usize) {
    // 1233 / 4096 is log10(2).
    let places = (bits * 1233 / 4096 + 1) as usize;
    // `exact` and `half_gap` are fixed-point numbers, in which 1 << `shift` is a unit of the last place.
    let shift = bits + 1 - places as u32;
    let half_gap = POWERS_OF_FIVE[places];
    let exact = 2 * fraction * half_gap;
    let multiple_of_ten = ((exact + half_gap) >> shift) / 10 * 10;
    let is_odd = exact >> shift & 1;
    let nearest = (exact + (1 << (shift - 1)) - 1 + is_odd) >> shift;
    let units = select_unpredictable((multiple_of_ten << shift) + half_gap > exact, multiple_of_ten, nearest);
    (units as u32, places)
}
