use nereid_status::{Error, Result};

/// An iterator over the elements of a BYTES tensor's data. It stops before an element that is truncated.
#[derive(Clone, Debug)]
pub struct StringElementIter<'a>(&'a [u8]);

impl<'a> StringElementIter<'a> {
    pub fn new(data: &'a [u8]) -> Self {
        Self(data)
    }

    /// The bytes not yet read.
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }
}

impl<'a> Iterator for StringElementIter<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let (length, rest) = self.0.split_first_chunk()?;
        let (element, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        self.0 = rest;
        Some(element)
    }
}

/// Appends one element to BYTES data.
pub fn push_string(data: &mut Vec<u8>, element: &[u8]) -> Result<()> {
    let length = u32::try_from(element.len()).map_err(|_| Error::invalid("a string is longer than 4 GiB"))?;
    data.extend_from_slice(&length.to_le_bytes());
    data.extend_from_slice(element);
    Ok(())
}
