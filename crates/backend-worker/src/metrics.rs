//! The metrics that models define. Workers that name the same series share it, and it lasts while any holds it.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use nereid_status::{Error, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// The prefixes of the server's own metrics, which models may not use. Prometheus rejects a whole page that has two
/// families with one name.
const RESERVED_PREFIXES: [&str; 10] = [
    "nereid_",
    "nv_cache_",
    "nv_cpu_",
    "nv_energy_",
    "nv_gpu_",
    "nv_inference_",
    "nv_model_",
    "nv_pinned_",
    "process_cpu_seconds_total",
    "process_resident_memory_bytes",
];

type Labels = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq)]
#[serde(rename_all = "UPPERCASE")]
pub enum MetricKind {
    Counter,
    Gauge,
    Histogram,
}

pub struct FamilySnapshot {
    pub name: String,
    pub help: String,
    pub kind: MetricKind,
    pub series: Vec<(Labels, SeriesSnapshot)>,
}

#[derive(Clone, Default)]
pub struct SeriesSnapshot {
    /// For a histogram, the sum of what was observed.
    pub value: f64,
    pub bounds: Vec<f64>,
    /// A histogram's count for each bucket, not cumulative. The last is for values above every bound.
    pub counts: Vec<u64>,
}

struct CustomMetricFamily {
    name: String,
    help: String,
    kind: MetricKind,
    series: Mutex<BTreeMap<Labels, Weak<CustomMetricSeries>>>,
}

impl CustomMetricFamily {
    fn sample_names(&self) -> Vec<String> {
        let suffixes: &[_] =
            if self.kind == MetricKind::Histogram { &["", "_bucket", "_sum", "_count"] } else { &[""] };
        suffixes.iter().map(|suffix| format!("{}{suffix}", self.name)).collect()
    }
}

struct CustomMetricSeries {
    family: Arc<CustomMetricFamily>,
    reading: Mutex<SeriesSnapshot>,
}

#[derive(Default)]
pub(crate) struct CustomMetricRegistry(Mutex<Vec<Weak<CustomMetricFamily>>>);

impl CustomMetricRegistry {
    pub(crate) fn read(&self) -> Vec<FamilySnapshot> {
        let read = |family: Arc<CustomMetricFamily>| {
            let mut series = family.series.lock();
            series.retain(|_, series| series.strong_count() > 0);
            let read = |(labels, series): (&Labels, &Weak<CustomMetricSeries>)| {
                Some((labels.clone(), series.upgrade()?.reading.lock().clone()))
            };
            let series = series.iter().filter_map(read).collect();
            FamilySnapshot { name: family.name.clone(), help: family.help.clone(), kind: family.kind, series }
        };
        self.0.lock().iter().filter_map(Weak::upgrade).map(read).collect()
    }

    fn add(&self, new: CustomMetricFamily) -> Result<Arc<CustomMetricFamily>> {
        let mut families = self.0.lock();
        families.retain(|family| family.strong_count() > 0);
        let names = new.sample_names();
        let overlaps = |known: &Arc<CustomMetricFamily>| known.sample_names().iter().any(|name| names.contains(name));
        match families.iter().filter_map(Weak::upgrade).find(overlaps) {
            Some(known) if known.name == new.name && known.kind == new.kind => Ok(known),
            Some(known) => {
                let kind = format!("{:?}", known.kind).to_lowercase();
                Err(Error::invalid(format!(
                    "metric '{}' clashes with the {kind} '{}'; rename it",
                    new.name, known.name
                )))
            }
            None => {
                let family = Arc::new(new);
                families.push(Arc::downgrade(&family));
                Ok(family)
            }
        }
    }
}

/// The metric families and series that one worker holds, by the handles that it chose.
pub(crate) struct WorkerMetricsByHandle<'a> {
    registry: &'a CustomMetricRegistry,
    families: HashMap<u64, Arc<CustomMetricFamily>>,
    series: HashMap<u64, Arc<CustomMetricSeries>>,
}

impl<'a> WorkerMetricsByHandle<'a> {
    pub(crate) fn new(registry: &'a CustomMetricRegistry) -> Self {
        Self { registry, families: HashMap::new(), series: HashMap::new() }
    }

    pub(crate) fn add_family(&mut self, handle: u64, name: String, help: String, kind: MetricKind) -> Result<()> {
        if !is_name(&name.replace(':', "_")) {
            let rule = "use letters, digits, `_` and `:`, and do not start with a digit";
            return Err(Error::invalid(format!("'{name}' is no name for a metric; {rule}")));
        }
        if let Some(prefix) = RESERVED_PREFIXES.iter().find(|prefix| name.starts_with(*prefix)) {
            return Err(Error::invalid(format!(
                "metrics that start with '{prefix}' are the server's; rename '{name}'"
            )));
        }
        self.families
            .insert(handle, self.registry.add(CustomMetricFamily { name, help, kind, series: Mutex::default() })?);
        Ok(())
    }

    pub(crate) fn add_series(&mut self, handle: u64, family: u64, labels: Labels, bounds: Vec<f64>) -> Result<()> {
        let family = self.families.get(&family).ok_or_else(released)?;
        let is_reserved = |key: &str| key.starts_with("__") || (key == "le" && family.kind == MetricKind::Histogram);
        if let Some(key) = labels.keys().find(|key| !is_name(key) || is_reserved(key)) {
            let rule = "use letters, digits and `_`, start with no digit or `__`, and leave `le` to a histogram";
            return Err(Error::invalid(format!("'{key}' is no name for a label of '{}'; {rule}", family.name)));
        }
        if !bounds.is_sorted_by(|lower, upper| lower < upper) {
            return Err(Error::invalid(format!("the buckets of '{}' must rise, got {bounds:?}", family.name)));
        }
        // To Prometheus an empty label is an absent one.
        let labels = labels.into_iter().filter(|(_, value)| !value.is_empty()).collect();
        let mut all = family.series.lock();
        let slot = all.entry(labels).or_default();
        let series = slot.upgrade().unwrap_or_else(|| {
            let reading = SeriesSnapshot { value: 0.0, counts: vec![0; bounds.len() + 1], bounds };
            Arc::new(CustomMetricSeries { family: Arc::clone(family), reading: reading.into() })
        });
        *slot = Arc::downgrade(&series);
        self.series.insert(handle, series);
        Ok(())
    }

    pub(crate) fn update(&self, handle: u64, value: f64, replaces: bool) {
        let Some(series) = self.series.get(&handle) else { return };
        let mut reading = series.reading.lock();
        reading.value = if replaces { value } else { reading.value + value };
        if series.family.kind == MetricKind::Histogram {
            let bucket = reading.bounds.iter().position(|&bound| value <= bound).unwrap_or(reading.bounds.len());
            reading.counts[bucket] += 1;
        }
    }

    pub(crate) fn read(&self, handle: u64) -> Result<f64> {
        Ok(self.series.get(&handle).ok_or_else(released)?.reading.lock().value)
    }

    pub(crate) fn release(&mut self, handle: u64) {
        self.families.remove(&handle);
        self.series.remove(&handle);
    }
}

fn is_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
}

fn released() -> Error {
    Error::invalid("the metric has been released")
}
