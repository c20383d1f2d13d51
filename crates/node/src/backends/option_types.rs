//! Generates the TypeScript types of the backends' options, so that each is declared only in its own crate.

use std::collections::BTreeSet;
use std::fmt::Write;

use napi_derive::napi;
use ts_rs::{Config, TS, TypeVisitor};

use super::registry;

/// The declarations that the build appends to `binding.d.ts`: a namespace for each backend, and `BackendOptions`, which
/// maps a backend's name to its options.
#[napi(catch_unwind)]
pub fn option_types() -> String {
    let mut text = declare::<nereid_backend_tensorrt::BuildOptions>("engineBuild");
    for backend in registry::all() {
        let name = backend.name;
        text += &(backend.declare_options)(name);
        writeln!(text, "export interface BackendOptions {{ {name}: {name}.Root }}").expect("a string has room");
    }
    text
}

/// Declares a namespace that has `T` as `Root`, and every type that `T` uses.
pub(super) fn declare<T: TS + 'static>(namespace: &str) -> String {
    let mut collector =
        TsDeclarationCollector { config: Config::new().with_large_int("number"), declarations: BTreeSet::new() };
    collector.visit::<T>();
    let declarations = String::from_iter(collector.declarations);
    let root = T::name(&collector.config);
    format!("export declare namespace {namespace} {{\n{declarations}export type Root = {root};\n}}\n")
}

/// Collects the declarations of a type and of the types that it uses. No options type is recursive.
struct TsDeclarationCollector {
    config: Config,
    declarations: BTreeSet<String>,
}

impl TypeVisitor for TsDeclarationCollector {
    fn visit<T: TS + 'static + ?Sized>(&mut self) {
        // Primitives and containers have no path, and need no declaration.
        if T::output_path().is_some() {
            self.declarations.insert(format!("export {}\n", T::decl(&self.config)));
        }
        T::visit_dependencies(self);
        T::visit_generics(self);
    }
}
