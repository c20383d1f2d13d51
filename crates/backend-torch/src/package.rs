//! The input types and shapes that an AOTInductor package was compiled for. Its code does not check them, and would
//! read out of bounds.
//!
//! The package states them only in the C++ source of its optional checks. We cannot just turn those on: they print to
//! stderr, and refuse a batch of one.

use std::fs::File;
use std::io::read_to_string;
use std::path::Path;

use nereid_backend::ConfiguredTensor;
use nereid_status::{Error, Result};
use nereid_tensor::{DataType, show_shape};
use zip::ZipArchive;

const DATATYPES: [(&str, DataType); 10] = {
    use DataType::*;
    [
        ("bool", Bool),
        ("uint8", Uint8),
        ("int8", Int8),
        ("int16", Int16),
        ("int32", Int32),
        ("int64", Int64),
        ("float16", Fp16),
        ("bfloat16", Bf16),
        ("float32", Fp32),
        ("float64", Fp64),
    ]
};

#[derive(Clone, Debug, Default)]
pub(crate) struct InputTypeAndSizeBounds {
    datatype: Option<DataType>,
    /// Constraints, each an axis with its minimum and maximum size.
    axes: Vec<(usize, usize, usize)>,
}

/// The C++ that calls the package's kernels. Empty if it has none.
pub(crate) fn read_source(file: &Path) -> String {
    let source = || {
        let mut zip = ZipArchive::new(File::open(file).ok()?).ok()?;
        let name = zip
            .file_names()
            .flatten()
            .find(|name| name.contains("/model/") && name.ends_with(".wrapper.cpp"))?
            .to_string();
        read_to_string(zip.by_name(&name).ok()?).ok()
    };
    source().unwrap_or_default()
}

/// The limits of each input, by position. Empty if the source is not in the expected form.
pub(crate) fn read_limits(source: &str) -> Vec<InputTypeAndSizeBounds> {
    let check = |index: usize| Some(source.split_once(&format!("void check_input_{index}("))?.1.split_once("\n}")?.0);
    (0..).map_while(check).map(parse).collect()
}

fn parse(check: &str) -> InputTypeAndSizeBounds {
    let name = check.split_once("aoti_torch_dtype_").and_then(|(_, rest)| rest.split_once('('));
    let datatype = name.and_then(|(name, _)| DATATYPES.iter().find(|known| known.0 == name)).map(|known| known.1);
    let axis = |term: &str| term.split_once("_size[")?.1.strip_suffix(']')?.parse().ok();
    let limit =
        |line: &str| match line.trim().strip_prefix("if (")?.strip_suffix(") {")?.split(' ').collect::<Vec<_>>()[..] {
            [size, "!=", term] => size.parse().ok().and_then(|size| Some((axis(term)?, size, size))),
            [term, ">", max] => Some((axis(term)?, 0, max.parse().ok()?)),
            // The exporter writes 2 for an axis that takes 1 as well.
            [term, "<", min] => {
                Some((axis(term)?, min.parse().ok().map(|min| if min == 2 { 1 } else { min })?, usize::MAX))
            }
            _ => None,
        };
    InputTypeAndSizeBounds { datatype, axes: check.lines().filter_map(limit).collect() }
}

impl InputTypeAndSizeBounds {
    pub(crate) fn check_type(&self, ConfiguredTensor { name, datatype, .. }: &ConfiguredTensor) -> Result<()> {
        match self.datatype.filter(|compiled| compiled != datatype) {
            Some(compiled) => Err(Error::invalid(format!(
                "input '{name}' is {datatype} in the config, but {compiled} in the package"
            ))),
            None => Ok(()),
        }
    }

    pub(crate) fn check_shape(&self, name: &str, shape: &[usize]) -> Result<()> {
        let Some(&(axis, min, max)) =
            self.axes.iter().find(|&&(axis, min, max)| !shape.get(axis).is_some_and(|size| (min..=max).contains(size)))
        else {
            return Ok(());
        };
        let wanted = match max {
            _ if min == max => format!("{min}"),
            usize::MAX => format!("at least {min}"),
            _ => format!("at most {max}"),
        };
        Err(Error::invalid(format!(
            "input '{name}' has shape {}, but the package was compiled for {wanted} on axis {axis}",
            show_shape(shape)
        )))
    }
}
