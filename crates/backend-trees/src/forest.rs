//! A model in Treelite: loading it, reading its arrays and predicting with it.

use std::ffi::{CStr, c_int, c_void};
use std::path::Path;
use std::ptr;

use nereid_backend::{OwnedHandle, c_path, c_string};
use nereid_inspect::FileFormat;
use nereid_status::{Error, Result};

use crate::ffi::{Api, BufferFrame, RUNTIME, float, integer};
use crate::lightgbm;

/// No real model has more, and a damaged header must not size an allocation.
const MAX_CLASSES: usize = 1 << 20;

pub(crate) struct Forest {
    api: &'static Api,
    model: OwnedHandle<c_void>,
    predict_config: OwnedHandle<c_void>,
    /// An array that `model` borrows.
    lent_base_scores: Vec<f64>,
    is_double: bool,
    pub(crate) tree_count: usize,
    pub(crate) features: usize,
    pub(crate) targets: usize,
    /// The scores of each target. A binary classifier that is boosted has one, as a regressor does.
    pub(crate) classes: usize,
    /// The features in which a zero is a missing value. The caller replaces those by NaN.
    pub(crate) zero_is_missing: Vec<usize>,
}

pub(crate) fn damaged(what: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the model is damaged: {what}")).with_help("save or copy it again")
}

impl Forest {
    pub(crate) fn load(file: &Path, format: FileFormat, allows_unknown_fields: bool) -> Result<Self> {
        let api = RUNTIME.get()?;
        let (source, zero_is_missing) = if format == FileFormat::LightGbm {
            let bytes = std::fs::read(file).map_err(|error| Error::invalid(error.to_string()))?;
            let (text, features) = lightgbm::prepare(&String::from_utf8_lossy(&bytes))?;
            (c_string(text).map_err(|_| damaged("its text has a NUL byte"))?, features)
        } else {
            (c_path(file)?, Vec::new())
        };
        let config = c_string(format!(r#"{{"allow_unknown_field": {allows_unknown_fields}}}"#))?;
        let (source, config) = (source.as_ptr(), config.as_ptr());
        let own = |free, create: &dyn Fn(*mut *mut c_void) -> c_int| {
            let mut raw = ptr::null_mut();
            api.check(create(&raw mut raw))?;
            // SAFETY: the object is new, and tied to no thread.
            Ok::<_, Error>(unsafe { OwnedHandle::new(raw, free) })
        };
        // SAFETY: both strings outlive the call.
        let model = own(api.TreeliteFreeModel, &|out| unsafe {
            match format {
                FileFormat::XgBoostBinary => (api.TreeliteLoadXGBoostModelLegacyBinary)(source, config, out),
                FileFormat::XgBoostJson => (api.TreeliteLoadXGBoostModelJSON)(source, config, out),
                FileFormat::XgBoostUbj => (api.TreeliteLoadXGBoostModelUBJSON)(source, config, out),
                FileFormat::LightGbm => (api.TreeliteLoadLightGBMModelFromString)(source, config, out),
                _ => (api.TreeliteDeserializeModelFromFile)(source, out),
            }
        })?;
        // One thread, since OpenMP would keep a spinning pool for each thread that calls it.
        let settings = cr#"{"predict_type": "default", "nthread": 1}"#;
        // SAFETY: the string is static.
        let predict_config =
            own(api.TreeliteGTILDeleteConfig, &|out| unsafe { (api.TreeliteGTILParseConfig)(settings.as_ptr(), out) })?;

        let mut tree_count = 0;
        let mut input_type = ptr::null();
        // SAFETY: the model is alive, and the type's name lasts until this thread's next call.
        let is_double = unsafe {
            api.check((api.TreeliteQueryNumTree)(model.raw(), &raw mut tree_count))?;
            api.check((api.TreeliteGetInputType)(model.raw(), &raw mut input_type))?;
            CStr::from_ptr(input_type) == c"float64"
        };
        Self {
            api,
            model,
            predict_config,
            lent_base_scores: Vec::new(),
            is_double,
            tree_count,
            features: 0,
            targets: 0,
            classes: 0,
            zero_is_missing,
        }
        .with_sizes()
    }

    /// Reads the header's sizes, and checks what Treelite would index by without checking.
    fn with_sizes(mut self) -> Result<Self> {
        let largest = |values: &[i64]| {
            let size = values.iter().max().and_then(|&size| usize::try_from(size).ok());
            size.filter(|_| values.iter().all(|&size| size > 0)).ok_or_else(|| damaged("a size is not positive"))
        };
        let class_counts = self.header(c"num_class", integer)?;
        let features = largest(&self.header(c"num_feature", integer)?)?;
        let targets = largest(&self.header(c"num_target", integer)?)?;
        let classes = largest(&class_counts)?;
        // Treelite reads a checkpoint of version 3 with one base score, and then indexes that by class.
        if let ([score], 2..=MAX_CLASSES) = (&self.header(c"base_scores", float)?[..], classes) {
            self.lent_base_scores = vec![*score; classes];
            let frame = BufferFrame::of_doubles(&self.lent_base_scores);
            // SAFETY: the array lives as long as the model, which no other thread has yet.
            self.api.check(unsafe {
                (self.api.TreeliteSetHeaderField)(self.model.raw(), c"base_scores".as_ptr(), frame)
            })?;
        }
        let are_within = |name, count: usize| {
            let ids = self.header(name, integer)?;
            Ok::<_, Error>(ids.len() == self.tree_count && ids.iter().all(|id| (-1..count as i64).contains(id)))
        };
        let agrees = class_counts.len() == targets
            && self.header(c"base_scores", float)?.len() >= targets * classes
            && are_within(c"target_id", targets)?
            && are_within(c"class_id", classes)?
            && self.zero_is_missing.iter().all(|&feature| feature < features);
        if !agrees {
            return Err(damaged("its header's sizes disagree"));
        }
        Ok(Self { features, targets, classes, ..self })
    }

    pub(crate) fn header<T>(&self, name: &CStr, decode: fn(&[u8]) -> Option<T>) -> Result<Vec<T>> {
        let get = self.api.TreeliteGetHeaderField;
        // SAFETY: the array is the model's.
        unsafe { self.api.read_array(|frame| get(self.model.raw(), name.as_ptr(), frame), decode) }
    }

    pub(crate) fn tree_field<T>(&self, tree: usize, name: &CStr, decode: fn(&[u8]) -> Option<T>) -> Result<Vec<T>> {
        assert!(tree < self.tree_count);
        let get = self.api.TreeliteGetTreeField;
        // SAFETY: the tree exists, and the array is the model's.
        unsafe { self.api.read_array(|frame| get(self.model.raw(), tree as u64, name.as_ptr(), frame), decode) }
    }

    /// The scores of whole rows of features: `classes` for each target of each row.
    pub(crate) fn predict(&self, rows: &[f32]) -> Result<Vec<f64>> {
        if self.is_double {
            self.predict_as(&rows.iter().copied().map(f64::from).collect::<Vec<_>>(), c"float64")
        } else {
            Ok(self.predict_as(rows, c"float32")?.into_iter().map(f64::from).collect())
        }
    }

    fn predict_as<T: Copy + Default>(&self, rows: &[T], type_name: &CStr) -> Result<Vec<T>> {
        let count = rows.len() / self.features;
        let mut scores = vec![T::default(); count * self.targets * self.classes];
        // SAFETY: both buffers hold `count` rows of the named type, and predicting does not change the model.
        self.api.check(unsafe {
            (self.api.TreeliteGTILPredict)(
                self.model.raw(),
                rows.as_ptr().cast(),
                type_name.as_ptr(),
                count as u64,
                scores.as_mut_ptr().cast(),
                self.predict_config.raw(),
            )
        })?;
        Ok(scores)
    }
}
