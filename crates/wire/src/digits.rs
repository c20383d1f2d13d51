//! Converts between numbers and eight decimal digits at a time, held in the bytes of one `u64` (SWAR). The first digit
//! is in the lowest byte, as a little-endian load of the text puts it. A digit is 0 to 9, and not yet a character.

/// Eight `0` characters. An exclusive or with it turns digits into text, and text into digits.
pub(crate) const ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);

/// The digits that `text` begins with, as two words that are filled up with zeros, and their number.
#[inline]
pub(crate) fn leading(text: [u8; 16]) -> ([u64; 2], usize) {
    let each_byte = |byte| u128::from_le_bytes([byte; 16]);
    let bytes = u128::from_le_bytes(text) ^ each_byte(b'0');
    // The sum carries into a byte's top bit if the byte is over 9.
    let non_digits = (bytes | bytes.wrapping_add(each_byte(0x80 - 10))) & each_byte(0x80);
    let digits = bytes & ((non_digits >> 7).wrapping_sub(1) & !(non_digits >> 7));
    ([digits as u64, (digits >> 64) as u64], non_digits.trailing_zeros() as usize / 8)
}

/// The number that eight digits spell. Each step joins neighbours: into pairs, into fours, and into one.
#[inline]
pub(crate) fn join(digits: u64) -> u64 {
    let pairs = (digits.wrapping_mul(1 + (10 << 8)) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(1 + (100 << 16)) >> 16) & 0x0000_ffff_0000_ffff;
    fours.wrapping_mul(1 + (10_000 << 32)) >> 32
}

/// The eight digits of a number below 10^8, with leading zeros. It undoes [`join`], dividing by multiplication.
#[inline]
pub(crate) fn split(number: u32) -> u64 {
    let fours = u64::from(number / 10_000) | (u64::from(number % 10_000) << 32);
    let hundreds = ((fours * 5243) >> 19) & 0x0000_007f_0000_007f;
    let pairs = hundreds | ((fours - hundreds * 100) << 16);
    let tens = ((pairs * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | ((pairs - tens * 10) << 8)
}
