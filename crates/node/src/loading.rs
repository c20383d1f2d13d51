//! A load is a transaction: open, start (with warm-up), then publish or discard. Callers see only what is published.

use std::mem;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use napi::Env;
use napi::bindgen_prelude::ClassInstance;
use napi_derive::napi;
use nereid_backend::{DeclaredTensor, OpenedModel};
use nereid_engine::{BackendOrEnsemble, Engine, LoadedModelVersion, TrafficShare};
use nereid_status::{Error, Result};
use parking_lot::Mutex;

use crate::failure::thrown;
use crate::handle::EngineHandle;
use crate::memory::return_to_system;
use crate::plan::{ModelPlan, WarmupPlan};
use crate::ticket::AsyncCallTicket;

/// How far a model's load has come. `start` takes it from `Open` to `Started`. `publish`, `discard` or a failure leaves
/// `Gone`.
#[derive(Default)]
enum LoadStage {
    Open(BackendOrEnsemble),
    Started(Arc<LoadedModelVersion>),
    #[default]
    Gone,
}

/// A model version that is being loaded, and takes no requests yet.
#[napi]
pub struct StagedModel {
    stage: Arc<Mutex<LoadStage>>,
    signature: Option<nereid_backend::Signature>,
    mixes_rows: Option<String>,
    row_doubt: Option<String>,
}

impl StagedModel {
    pub(crate) fn new(model: Box<dyn OpenedModel>) -> Self {
        Self {
            signature: model.signature(),
            mixes_rows: model.mixes_rows(),
            row_doubt: model.row_doubt(),
            stage: Arc::new(Mutex::new(LoadStage::Open(BackendOrEnsemble::Backend(model)))),
        }
    }

    pub(crate) fn ensemble(engine: Weak<Engine>) -> Self {
        let stage = Arc::new(Mutex::new(LoadStage::Open(BackendOrEnsemble::Ensemble(engine))));
        Self { signature: None, mixes_rows: None, row_doubt: None, stage }
    }

    /// Takes the open model out, to start it in the engine or to serve it in a worker process.
    pub(crate) fn take_source(&self) -> Result<BackendOrEnsemble> {
        let LoadStage::Open(source) = self.take() else { return Err(Error::internal("only an open model can start")) };
        Ok(source)
    }

    fn take(&self) -> LoadStage {
        mem::take(&mut self.stage.lock())
    }
}

#[napi(object)]
pub struct Signature {
    pub inputs: Vec<ModelTensor>,
    pub outputs: Vec<ModelTensor>,
    pub max_batch_size: Option<u32>,
}

/// As `nereid_backend::DeclaredTensor`.
#[napi(object)]
pub struct ModelTensor {
    pub name: String,
    pub datatype: Option<String>,
    pub dims: Option<Vec<i64>>,
    pub axis_names: Vec<String>,
    pub optional: bool,
    pub is_shape: bool,
    pub mixes_rows: Option<String>,
    pub depends_on_batch: Option<String>,
    pub row_doubt: Option<String>,
}

impl From<&nereid_backend::Signature> for Signature {
    fn from(signature: &nereid_backend::Signature) -> Self {
        let convert = |tensor: &DeclaredTensor| ModelTensor {
            name: tensor.name.clone(),
            datatype: tensor.datatype.map(|datatype| datatype.name().into()),
            dims: tensor.dims.as_ref().map(|dims| dims.iter().map(|dim| dim.map_or(-1, |size| size as i64)).collect()),
            axis_names: tensor.axis_names.clone(),
            optional: tensor.optional,
            is_shape: tensor.is_shape,
            mixes_rows: tensor.mixes_rows.clone(),
            depends_on_batch: tensor.depends_on_batch.clone(),
            row_doubt: tensor.row_doubt.clone(),
        };
        Self {
            inputs: signature.inputs.iter().map(convert).collect(),
            outputs: signature.outputs.iter().map(convert).collect(),
            max_batch_size: signature.max_batch_size.map(|rows| rows.min(i32::MAX as usize) as u32),
        }
    }
}

#[napi]
impl StagedModel {
    #[napi(catch_unwind)]
    pub fn signature(&self) -> Option<Signature> {
        self.signature.as_ref().map(Signature::from)
    }

    /// As `OpenedModel::mixes_rows`.
    #[napi(catch_unwind)]
    pub fn mixes_rows(&self) -> Option<String> {
        self.mixes_rows.clone()
    }

    /// As `OpenedModel::row_doubt`.
    #[napi(catch_unwind)]
    pub fn row_doubt(&self) -> Option<String> {
        self.row_doubt.clone()
    }
}

#[napi]
impl EngineHandle {
    #[napi(catch_unwind)]
    pub fn start(&mut self, model: &StagedModel, plan: ModelPlan, warmups: Vec<WarmupPlan>) -> AsyncCallTicket<()> {
        let source = model.take_source();
        let slot = Arc::clone(&model.stage);
        let plan = plan.convert();
        let warmups = warmups.into_iter().map(WarmupPlan::convert).collect::<Result<_>>();
        self.spawn(move |engine| {
            let started = engine.start_model(plan?, source?, warmups?)?;
            *slot.lock() = LoadStage::Started(Arc::new(started));
            Ok(())
        })
    }

    #[napi(catch_unwind)]
    pub fn discard(&mut self, model: &StagedModel) -> AsyncCallTicket<()> {
        let stage = model.take();
        self.spawn(move |_| {
            match stage {
                LoadStage::Started(model) => LoadedModelVersion::retire(vec![model]),
                unstarted => drop(unstarted),
            }
            return_to_system();
            Ok(())
        })
    }

    /// Routes the model's requests to these versions before it returns. The ticket completes when the replaced versions
    /// are gone. Without `shares`, the highest version takes the requests that name none.
    #[napi(catch_unwind)]
    pub fn publish(
        &mut self,
        name: String,
        versions: Vec<ClassInstance<StagedModel>>,
        shares: Option<Vec<(String, f64)>>,
    ) -> AsyncCallTicket<()> {
        let started = versions.iter().map(|model| match model.take() {
            LoadStage::Started(model) => Ok(model),
            _ => Err(Error::internal("only a started model can be published")),
        });
        let shares = shares.map(parse_shares);
        let replaced = self
            .engine()
            .and_then(|engine| engine.catalog.publish(name, started.collect::<Result<_>>()?, shares.as_deref()));
        self.retire(replaced)
    }

    /// Changes the percentage of a served model's traffic that each version gets.
    #[napi(catch_unwind)]
    pub fn set_traffic_shares(&self, env: &Env, name: String, shares: Vec<(String, f64)>) -> napi::Result<()> {
        self.engine().and_then(|engine| engine.catalog.set_shares(&name, &parse_shares(shares))).map_err(thrown(env))
    }

    /// Unloads all of a model's versions. Requests for it get `reason`. With `keepsCounts`, its next load continues its
    /// statistics.
    #[napi(catch_unwind)]
    pub fn withdraw(&mut self, name: String, reason: String, keeps_counts: bool) -> AsyncCallTicket<()> {
        let replaced = self.engine().map(|engine| engine.withdraw(name, reason, keeps_counts));
        self.retire(replaced)
    }

    #[napi(catch_unwind)]
    pub fn set_ready(&self, env: &Env, ready: bool) -> napi::Result<()> {
        self.engine().map_err(thrown(env))?.ready.store(ready, Ordering::Relaxed);
        Ok(())
    }
}

fn parse_shares(shares: Vec<(String, f64)>) -> Vec<TrafficShare> {
    shares.into_iter().filter_map(|(version, share)| Some((version.parse().ok()?, share))).collect()
}

impl EngineHandle {
    fn retire(&mut self, models: Result<Vec<Arc<LoadedModelVersion>>>) -> AsyncCallTicket<()> {
        self.spawn(move |_| {
            let models = models?;
            if !models.is_empty() {
                LoadedModelVersion::retire(models);
                return_to_system();
            }
            Ok(())
        })
    }
}
