use nereid_status::{Error, Result};
use smallvec::SmallVec;

/// A tensor's size along each axis.
pub type Shape = SmallVec<[usize; 5]>;

/// A dimension that a model declares. `None` is any size, which configs write as -1.
pub type Dim = Option<usize>;

/// The number of elements in `shape`. It fails unless the product of the non-zero sizes fits an `isize`, as runtimes
/// need.
pub fn element_count(shape: &[usize]) -> Result<usize> {
    let bound = shape.iter().try_fold(1_isize, |product, &dim| product.checked_mul(dim.max(1).try_into().ok()?));
    match bound {
        Some(_) => Ok(shape.iter().product()),
        None => Err(Error::invalid(format!("shape {} has too many elements", show_shape(shape)))),
    }
}

pub fn show_shape(shape: &[usize]) -> String {
    show_dims(shape.iter().copied().map(Some))
}

pub fn show_dims(dims: impl IntoIterator<Item = Dim>) -> String {
    let dims: Vec<String> = dims.into_iter().map(|dim| dim.map_or("-1".into(), |size| size.to_string())).collect();
    format!("[{}]", dims.join(","))
}
