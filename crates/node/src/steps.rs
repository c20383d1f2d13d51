//! The built-in steps' options as TypeScript writes them, and the calls that open them.

use std::collections::HashMap;
use std::path::Path;

use napi_derive::napi;
use nereid_backend_steps as steps;
use nereid_backend_steps::Step;
use nereid_engine::ModelImplementation;
use nereid_status::{Error, Result};

use crate::backends::ModelSource;
use crate::handle::EngineHandle;
use crate::loading::StagedModel;
use crate::ticket::Ticket;

/// As `nereid_backend_steps::TokenizerOptions`.
#[napi(object)]
pub struct TokenizerOptions {
    pub file: String,
    pub max_length: Option<u32>,
    #[napi(ts_type = "'right' | 'left' | 'refuse' | 'windows'")]
    pub truncation: Option<String>,
    pub stride: Option<u32>,
    pub pad_id: Option<u32>,
    #[napi(ts_type = "'longest' | 'max_length' | 'none'")]
    pub padding: String,
    pub add_special_tokens: bool,
    pub lowercase: bool,
    pub prompts: HashMap<String, String>,
    pub default_prompt_name: Option<String>,
    pub max_text_bytes: u32,
    pub max_request_tokens: u32,
}

#[napi(object)]
pub struct ImageSize {
    pub width: u32,
    pub height: u32,
}

/// As `nereid_backend_steps::Pixels`. It has at most one of `size` and `shortestEdge`.
#[napi(object)]
pub struct ImageOptions {
    pub size: Option<ImageSize>,
    pub shortest_edge: Option<u32>,
    pub crop: Option<ImageSize>,
    #[napi(ts_type = "'nearest' | 'lanczos' | 'bilinear' | 'bicubic' | 'box' | 'hamming'")]
    pub filter: String,
    pub scale: f64,
    pub mean: Vec<f64>,
    pub deviation: Vec<f64>,
    pub channels_last: bool,
    pub blue_first: bool,
    pub max_pixels: u32,
    pub max_request_pixels: f64,
}

#[napi(object)]
pub struct PoolingOptions {
    #[napi(ts_type = "'mean' | 'cls' | 'last' | 'max'")]
    pub mode: String,
    pub normalize: bool,
    pub truncate_dim: Option<u32>,
}

#[napi(object)]
pub struct ClassifierOptions {
    pub labels: Vec<String>,
    #[napi(ts_type = "'softmax' | 'sigmoid' | 'none'")]
    pub activation: String,
    pub top_k: u32,
}

#[napi(object)]
pub struct EntitiesOptions {
    pub labels: Vec<String>,
    #[napi(ts_type = "'simple' | 'first' | 'average' | 'max'")]
    pub aggregation: String,
    pub ignored: Vec<String>,
}

/// `types` has the type of each tensor that the config gives one. The value of each ticket is a `StagedModel`.
#[napi]
impl EngineHandle {
    #[napi(catch_unwind)]
    pub fn open_tokenizer(
        &mut self,
        source: ModelSource,
        types: HashMap<String, String>,
        options: TokenizerOptions,
    ) -> Ticket<StagedModel> {
        use steps::Overflow::*;
        use steps::Padding;
        self.open_step(source, types, move || {
            let overflows = [("right", CutRight), ("left", CutLeft), ("refuse", Refuse), ("windows", Windows)];
            let paddings = [("longest", Padding::Longest), ("max_length", Padding::MaxLength), ("none", Padding::None)];
            let converted = steps::TokenizerOptions {
                max_length: options.max_length.map(|length| length as usize),
                overflow: options.truncation.map(|name| choose(name, overflows)).transpose()?,
                stride: options.stride.map(|stride| stride as usize),
                pad_id: options.pad_id,
                padding: choose(options.padding, paddings)?,
                add_special_tokens: options.add_special_tokens,
                lowercase: options.lowercase,
                prompts: steps::Prompts {
                    by_name: options.prompts.into_iter().collect(),
                    default: options.default_prompt_name,
                },
                max_text_bytes: options.max_text_bytes as usize,
                max_request_tokens: options.max_request_tokens as usize,
            };
            steps::Tokenizer::load(Path::new(&options.file), converted)
        })
    }

    #[napi(catch_unwind)]
    pub fn open_image(
        &mut self,
        source: ModelSource,
        types: HashMap<String, String>,
        options: ImageOptions,
    ) -> Ticket<StagedModel> {
        use steps::{Filter, Resize};
        self.open_step(source, types, move || {
            let size = |ImageSize { width, height }| steps::Size { width, height };
            let per_channel = |values: Vec<f64>| values.try_into().map_err(|_| Error::internal("not three channels"));
            let resize = options.size.map(size).map(Resize::Exact).or(options.shortest_edge.map(Resize::ShortestEdge));
            let filters = [
                ("nearest", Filter::Nearest),
                ("lanczos", Filter::Lanczos),
                ("bilinear", Filter::Bilinear),
                ("bicubic", Filter::Bicubic),
                ("box", Filter::Box),
                ("hamming", Filter::Hamming),
            ];
            Ok(steps::Pixels {
                geometry: steps::Geometry {
                    resize: resize.unwrap_or(Resize::None),
                    filter: choose(options.filter, filters)?,
                    crop: options.crop.map(size),
                },
                scale: options.scale,
                mean: per_channel(options.mean)?,
                deviation: per_channel(options.deviation)?,
                channels_last: options.channels_last,
                blue_first: options.blue_first,
                max_pixels: options.max_pixels.into(),
                max_request_pixels: options.max_request_pixels as u64,
            })
        })
    }

    #[napi(catch_unwind)]
    pub fn open_pooling(
        &mut self,
        source: ModelSource,
        types: HashMap<String, String>,
        options: PoolingOptions,
    ) -> Ticket<StagedModel> {
        use steps::PoolingMode::*;
        self.open_step(source, types, move || {
            let mode = choose(options.mode, [("mean", Mean), ("cls", First), ("last", Last), ("max", Max)])?;
            let truncate_dim = options.truncate_dim.map(|width| width as usize);
            Ok(steps::Pooling { mode, normalize: options.normalize, truncate_dim })
        })
    }

    #[napi(catch_unwind)]
    pub fn open_classifier(
        &mut self,
        source: ModelSource,
        types: HashMap<String, String>,
        options: ClassifierOptions,
    ) -> Ticket<StagedModel> {
        use steps::Activation::*;
        self.open_step(source, types, move || {
            let activation = choose(options.activation, [("softmax", Softmax), ("sigmoid", Sigmoid), ("none", None)])?;
            Ok(steps::Classifier { labels: options.labels, activation, top_k: options.top_k as usize })
        })
    }

    #[napi(catch_unwind)]
    pub fn open_entities(
        &mut self,
        source: ModelSource,
        types: HashMap<String, String>,
        options: EntitiesOptions,
    ) -> Ticket<StagedModel> {
        use steps::Aggregation::*;
        self.open_step(source, types, move || {
            let aggregations = [("simple", Simple), ("first", First), ("average", Average), ("max", Max)];
            let aggregation = choose(options.aggregation, aggregations)?;
            Ok(steps::Entities { labels: options.labels, aggregation, ignored: options.ignored })
        })
    }
}

impl EngineHandle {
    fn open_step<S: Step>(
        &mut self,
        source: ModelSource,
        types: HashMap<String, String>,
        make: impl FnOnce() -> Result<S> + Send + 'static,
    ) -> Ticket<StagedModel> {
        self.spawn(move |_| {
            let types = types.into_iter().map(|(tensor, datatype)| Ok((tensor, datatype.parse()?)));
            let (signature, instances) = steps::open(make()?, source.instances.len(), &types.collect::<Result<_>>()?);
            Ok(StagedModel::new(ModelImplementation::Requests(instances)).with_signature(signature))
        })
    }
}

fn choose<T>(name: String, options: impl IntoIterator<Item = (&'static str, T)>) -> Result<T> {
    let chosen = options.into_iter().find_map(|(known, option)| (known == name).then_some(option));
    chosen.ok_or_else(|| Error::internal(format!("a step has no option '{name}'")))
}
