//! Opens Python models, and reads the metrics that they define.

use std::collections::HashMap;

use napi::Env;
use napi_derive::napi;
use nereid_backend_worker::python::{self, OpenOutcome};
use nereid_backend_worker::{FamilySnapshot, MetricKind, SeriesSnapshot};

use crate::failure::thrown;
use crate::handle::EngineHandle;
use crate::loading::StagedModel;
use crate::ticket::AsyncCallTicket;
use crate::workers::WorkerOptions;

/// As `nereid_backend_worker::python::PythonModelLoadSpec`.
#[napi(object)]
pub struct PythonModelLoadSpec {
    pub folder: String,
    pub file: String,
    pub args: Vec<HashMap<String, String>>,
    pub incomplete_config: Option<String>,
}

/// As `nereid_backend_worker::python::OpenOutcome`: exactly one is set.
#[napi(object, object_from_js = false)]
#[derive(Default)]
pub struct PythonOpenOutcome {
    pub model: Option<StagedModel>,
    pub completed_config: Option<String>,
    pub unusable: Option<String>,
    pub problem: Option<String>,
}

#[napi(object, object_from_js = false)]
pub struct CustomMetricFamily {
    pub name: String,
    pub help: String,
    #[napi(ts_type = "'counter' | 'gauge' | 'histogram'")]
    pub kind: &'static str,
    pub series: Vec<CustomMetricSeries>,
}

/// As `nereid_backend_worker::SeriesSnapshot`.
#[napi(object, object_from_js = false)]
pub struct CustomMetricSeries {
    pub labels: Vec<(String, String)>,
    pub value: f64,
    pub bounds: Vec<f64>,
    pub counts: Vec<f64>,
}

#[napi]
impl EngineHandle {
    #[napi(catch_unwind)]
    pub fn open_python(
        &mut self,
        options: WorkerOptions,
        model: PythonModelLoadSpec,
    ) -> AsyncCallTicket<PythonOpenOutcome> {
        self.spawn(move |engine| {
            let PythonModelLoadSpec { folder, file, args, incomplete_config } = model;
            let model = python::PythonModelLoadSpec { folder, file, args, incomplete_config };
            let mut opening = PythonOpenOutcome::default();
            match python::open(&engine.workers, options.into(), model)? {
                OpenOutcome::Open(model) => opening.model = Some(StagedModel::new(model)),
                OpenOutcome::Completed(config) => opening.completed_config = Some(config),
                OpenOutcome::Unusable(why) => opening.unusable = Some(why),
                OpenOutcome::Failed(problem) => opening.problem = Some(problem),
            }
            Ok(opening)
        })
    }

    #[napi(catch_unwind)]
    pub fn custom_metrics(&self, env: &Env) -> napi::Result<Vec<CustomMetricFamily>> {
        Ok(self.engine().map_err(thrown(env))?.workers.metrics().into_iter().map(CustomMetricFamily::from).collect())
    }
}

impl From<FamilySnapshot> for CustomMetricFamily {
    fn from(FamilySnapshot { name, help, kind, series }: FamilySnapshot) -> Self {
        let kind = match kind {
            MetricKind::Counter => "counter",
            MetricKind::Gauge => "gauge",
            MetricKind::Histogram => "histogram",
        };
        let series = series.into_iter().map(|(labels, SeriesSnapshot { value, bounds, counts })| CustomMetricSeries {
            labels: labels.into_iter().collect(),
            value,
            bounds,
            counts: counts.into_iter().map(|count| count as f64).collect(),
        });
        Self { name, help, kind, series: series.collect() }
    }
}
