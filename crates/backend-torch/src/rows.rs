//! Whether a model's operators could move one caller's values into another's rows.
//!
//! A detector's boxes are the usual case. Their count can equal the batch's size by chance, so checking a batch's rows
//! is not enough to keep callers apart. TorchScript keeps no shapes to follow, so any use of such an operator counts.

const SIZED_BY_VALUES: &str = "nonzero nonzero_numpy argwhere where(condition) masked_select nms batched_nms \
    _unique _unique2 unique_dim unique_consecutive unique_dim_consecutive";

const MAKE_MASKS: &str = "gt ge lt le eq ne greater greater_equal less less_equal not_equal isnan isinf isfinite isin \
    isclose any all logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor bitwise_not \
    __and__ __or__ __xor__ __iand__ __ior__ bool";

/// Why the output rows may not match the input rows. `operators` are as the bridge lists them. `takes_masks` is whether
/// any input is BOOL.
pub(crate) fn mixes_rows(operators: &[String], takes_masks: bool) -> Option<String> {
    let is_in = |list: &str, name: &str| list.split(' ').any(|listed| listed == name);
    operators.iter().find_map(|operator| {
        let cause = match operator.strip_prefix("index by ") {
            Some(origin) if is_in(MAKE_MASKS, origin) || (origin == "Param" && takes_masks) => "indexing with a mask",
            None if is_in(SIZED_BY_VALUES, operator) => operator,
            _ => return None,
        };
        Some(format!("it uses {cause}, whose size depends on the data"))
    })
}

/// Why test batches cannot prove the rows independent, if the model has such an operator.
pub(crate) fn row_doubt(operators: &[String]) -> Option<String> {
    operators.iter().find_map(|operator| match operator.split_once(" by ")? {
        ("number", name) => Some(format!("it reads a number out of its callers' values, with {name}")),
        ("batch reduced", name) => Some(format!("it takes the {name} over a tensor's first axis")),
        _ => None,
    })
}

/// As [`row_doubt`], from the source of an AOTInductor package. `u0` is its first size that depends on the data.
pub(crate) fn package_row_doubt(source: &str) -> Option<String> {
    let signs = [
        ("aoti_torch_item_", "it reads a number out of a tensor, for a branch, a loop or a size"),
        (" u0 = ", "it has a tensor whose size depends on the data"),
    ];
    signs.iter().find(|(sign, _)| source.contains(sign)).map(|(_, doubt)| (*doubt).into())
}
