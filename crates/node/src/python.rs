//! Opening Python models, and reading what they say of themselves.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use napi_derive::napi;
use nereid_backend_python::{self as python, FamilyReading, MetricKind, Opening, SeriesReading};
use nereid_engine::Source;

use crate::backends::labelled;
use crate::loading::StagedModel;
use crate::port::{Port, thrown};

/// As `nereid_backend_python::Options`, with its `Interpreter`.
#[napi(object)]
pub struct PythonOptions {
    pub program: String,
    pub script: String,
    pub environment: HashMap<String, String>,
    pub name: String,
    pub version: String,
    pub folder: String,
    pub file: String,
    pub instances: Vec<PythonInstance>,
    pub incomplete_config: Option<String>,
    pub finalize_seconds: u32,
    pub owned_folder: Option<String>,
}

#[napi(object)]
pub struct PythonInstance {
    /// Opens its messages in the log.
    pub label: String,
    pub args: HashMap<String, String>,
}

/// As `nereid_backend_python::Opening`: exactly one is set.
#[napi(object, object_from_js = false)]
#[derive(Default)]
pub struct PythonOpening {
    pub model: Option<StagedModel>,
    pub completed_config: Option<String>,
    pub unusable: Option<String>,
    pub problem: Option<String>,
}

#[napi(object, object_from_js = false)]
pub struct CustomFamily {
    pub name: String,
    pub help: String,
    #[napi(ts_type = "'counter' | 'gauge' | 'histogram'")]
    pub kind: &'static str,
    pub series: Vec<CustomSeries>,
}

/// As `nereid_backend_python::SeriesReading`.
#[napi(object, object_from_js = false)]
pub struct CustomSeries {
    pub labels: Vec<(String, String)>,
    pub value: f64,
    pub bounds: Vec<f64>,
    pub counts: Vec<f64>,
}

#[napi]
impl Port {
    /// The ticket's value is a `PythonOpening`.
    #[napi(catch_unwind)]
    pub fn open_python(&mut self, options: PythonOptions) -> u32 {
        self.spawn(move |engine| {
            let PythonOptions { program, script, environment, name, version, folder, file, .. } = options;
            let instance = |PythonInstance { label, args }| python::InstanceOptions {
                args,
                log: labelled(&engine.commons.log, label),
            };
            let options = python::Options {
                python: Arc::new(python::Interpreter { program: program.into(), script: script.into(), environment }),
                name,
                version,
                folder,
                file,
                instances: options.instances.into_iter().map(instance).collect(),
                incomplete_config: options.incomplete_config,
                finalize_limit: Duration::from_secs(options.finalize_seconds.into()),
                owned_folder: options.owned_folder.map(Into::into),
            };
            let mut opening = PythonOpening::default();
            match python::open(&engine.python, options)? {
                Opening::Open(handlers) => opening.model = Some(StagedModel::new(Source::Requests(handlers))),
                Opening::Completed(config) => opening.completed_config = Some(config),
                Opening::Unusable(why) => opening.unusable = Some(why),
                Opening::Failed(problem) => opening.problem = Some(problem),
            }
            Ok(opening)
        })
    }

    /// The ticket's value is the reason, or null if the model is ready.
    #[napi(catch_unwind)]
    pub fn why_python_not_ready(&mut self, name: String, version: String) -> u32 {
        self.spawn(move |engine| Ok(engine.python.why_not_ready(&name, &version)))
    }

    #[napi(catch_unwind)]
    pub fn custom_metrics(&self) -> napi::Result<Vec<CustomFamily>, &'static str> {
        Ok(self.engine().map_err(thrown)?.python.metrics().into_iter().map(CustomFamily::from).collect())
    }
}

impl From<FamilyReading> for CustomFamily {
    fn from(FamilyReading { name, help, kind, series }: FamilyReading) -> Self {
        let kind = match kind {
            MetricKind::Counter => "counter",
            MetricKind::Gauge => "gauge",
            MetricKind::Histogram => "histogram",
        };
        let series = series.into_iter().map(|(labels, SeriesReading { value, bounds, counts })| CustomSeries {
            labels: labels.into_iter().collect(),
            value,
            bounds,
            counts: counts.into_iter().map(|count| count as f64).collect(),
        });
        Self { name, help, kind, series: series.collect() }
    }
}
