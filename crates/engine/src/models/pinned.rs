//! Keeps all the parts of one request on the same models, so that a reload cannot put two versions in one response.

use std::sync::Arc;

use nereid_status::Result;
use parking_lot::Mutex;

use crate::{LoadedModelVersion, ModelCatalog};

/// The models that a request's parts have called, which go on serving it even if they are replaced. Clones share them.
#[derive(Clone, Default)]
pub struct PinnedModels(Arc<Mutex<Vec<PinnedModel>>>);

struct PinnedModel {
    /// The version that was asked for. `None` leaves the choice to the catalog.
    version: Option<String>,
    model: Arc<LoadedModelVersion>,
}

impl PinnedModels {
    /// Like [`ModelCatalog::route`], but it always gives the model that it first found.
    pub(crate) fn find(
        &self,
        catalog: &ModelCatalog,
        name: &str,
        version: Option<&str>,
        draw: Option<f64>,
    ) -> Result<Arc<LoadedModelVersion>> {
        let mut pinned = self.0.lock();
        if let Some(known) = pinned.iter().find(|it| *it.model.plan().name == *name && it.version.as_deref() == version)
        {
            return Ok(Arc::clone(&known.model));
        }
        let (model, _) = catalog.route(name, version, draw)?;
        pinned.push(PinnedModel { version: version.map(String::from), model: Arc::clone(&model) });
        Ok(model)
    }
}
