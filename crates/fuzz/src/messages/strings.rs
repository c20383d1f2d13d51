//! Fuzzes BYTES data, in which each element follows its length.

use nereid_tensor::{Bytes, DataType, Shape, StringElementIter, Tensor, push_string};

use crate::ParserCheck;
use crate::allocation::bounded;
use crate::oracle::{accepted, elements};

/// Fuzzes BYTES tensors. The input is a byte each for the rows and columns, and then the data.
pub(super) const TENSOR: ParserCheck =
    ParserCheck { check, seeds: || vec![b"\x02\x02\x01\0\0\0a\0\0\0\0\x02\0\0\0bc\x01\0\0\0\xff".into()] };

fn check(input: &[u8]) -> bool {
    let Some((sizes, data)) = input.split_first_chunk::<2>() else { return false };
    let shape: Shape = sizes.iter().map(|&size| size.into()).collect();
    let data = Bytes::copy_from_slice(data);
    let whole = accepted(Tensor::new(DataType::Bytes, shape.clone(), data.clone()));
    let prefix = bounded(input, || accepted(Tensor::from_prefix(DataType::Bytes, shape, data.clone())));
    assert_eq!(whole, prefix.clone().filter(|prefix| *prefix.data() == data));
    let Some(tensor) = prefix else { return false };

    let mut rewritten = Vec::new();
    StringElementIter::new(tensor.data()).for_each(|element| push_string(&mut rewritten, element).unwrap());
    assert!(rewritten == *tensor.data() && data.starts_with(&rewritten));
    let rows = tensor.split_rows(&vec![1; sizes[0].into()]).unwrap();
    assert!(rows.iter().flat_map(elements).eq(elements(&tensor)));
    true
}
