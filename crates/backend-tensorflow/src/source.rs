//! Reads a SavedModel or a GraphDef into a graph, its setup operations, and the tensors to serve.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nereid_backend::{DeclaredTensor, Signature};
use nereid_inspect::{GraphDefWithBytes, SavedModelProto};
use nereid_status::Result;
use nereid_tensor::{DataType, Shape, Tensor, push_string};

use crate::Options;
use crate::session::Session;

pub(crate) struct GraphWithInitOps {
    pub(crate) graph: GraphDefWithBytes,
    /// Operations to run in a new session, each with the paths to feed it.
    setup: Vec<(String, Vec<(String, PathBuf)>)>,
    /// The tensors of a SavedModel's signature. `None` for a GraphDef, which declares none.
    declared: Option<ServingSignature>,
}

#[derive(Clone)]
pub(crate) struct ServingSignature {
    pub(crate) signature: Signature,
    /// The graph's name for each of its inputs, and for each of its outputs.
    pub(crate) tensors: [Vec<String>; 2],
}

impl GraphWithInitOps {
    pub(crate) fn read(file: &Path, options: &Options) -> Result<Self> {
        let mut source = if options.is_saved_model {
            let model = SavedModelProto::read(file)?;
            let graph = model.graph(&options.tags)?;
            let signature = graph.signature(options.signature.as_deref())?;
            Self {
                graph: graph.graph_def()?,
                setup: graph.setup(file.parent().unwrap_or(file))?,
                declared: Some(ServingSignature { signature: signature.declared(), tensors: signature.tensor_names() }),
            }
        } else {
            Self { graph: GraphDefWithBytes::read(file)?, setup: Vec::new(), declared: None }
        };
        source.setup.extend(options.init_ops.iter().map(|name| (name.clone(), Vec::new())));
        Ok(source)
    }

    pub(crate) fn set_up(&self, session: &Session) -> Result<()> {
        for (operation, paths) in &self.setup {
            let feed = |(name, path): &(String, PathBuf)| {
                let mut data = Vec::new();
                push_string(&mut data, path.as_os_str().as_bytes())?;
                Ok((session.tensor(name)?, Tensor::new(DataType::Bytes, Shape::new(), data)?))
            };
            let feeds = paths.iter().map(feed).collect::<Result<Vec<_>>>()?;
            let feeds: Vec<_> = feeds.iter().map(|(tensor, path)| (*tensor, path)).collect();
            session
                .run(&feeds, &[], Some(operation))
                .map_err(|error| error.about("it cannot be initialised").with_reason("init-failed"))?;
        }
        Ok(())
    }

    pub(crate) fn served(&self, session: &Session, options: &Options) -> ServingSignature {
        let mut served = self.declared.clone().unwrap_or_else(|| self.infer(session, options));
        for (output, tensor) in served.signature.outputs.iter_mut().zip(&served.tensors[1]) {
            if !matches!(output.dims.as_deref(), Some([Some(_), ..])) {
                output.mixes_rows = self.graph.mixes_rows(tensor);
            }
        }
        self.graph.mark_dependent_rows(&mut served.signature, &served.tensors);
        served
    }

    /// Works out a GraphDef's signature. The outputs are those that the config names, or else the graph's terminal
    /// nodes, and the inputs are the placeholders that they need. A name that is not in the graph is skipped, for later
    /// checks to report.
    fn infer(&self, session: &Session, options: &Options) -> ServingSignature {
        let declare = |name: &str| session.declare(name).ok();
        let names = |tensors: &[DeclaredTensor]| tensors.iter().map(|tensor| tensor.name.clone()).collect::<Vec<_>>();
        let mut outputs: Vec<_> = options.outputs.iter().filter_map(|name| declare(name)).collect();
        if options.outputs.is_empty() || outputs.len() < options.outputs.len() {
            let ends = self.graph.ends().into_iter().filter(|end| !options.outputs.iter().any(|name| name == end));
            for end in ends {
                let further = (1..).map(|index| format!("{end}:{index}"));
                outputs.extend([end.to_owned()].into_iter().chain(further).map_while(|name| declare(&name)));
            }
        }
        let mut inputs: Vec<_> = options.inputs.iter().filter_map(|name| declare(name)).collect();
        inputs.extend(self.graph.placeholders(&names(&outputs), &names(&inputs)).into_iter().filter_map(declare));
        inputs.iter_mut().for_each(|input| input.optional = self.graph.has_default(&input.name));
        ServingSignature {
            tensors: [names(&inputs), names(&outputs)],
            signature: Signature { inputs, outputs, max_batch_size: None },
        }
    }
}
