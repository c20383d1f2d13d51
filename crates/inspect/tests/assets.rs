#![allow(clippy::unwrap_used)]

use std::path::{Path, PathBuf};

use nereid_inspect::MetaGraphDef;
use nereid_status::Result;
use prost::Message;

fn field(number: u8, value: impl AsRef<[u8]>) -> Vec<u8> {
    [&[number << 3 | 2, value.as_ref().len() as u8], value.as_ref()].concat()
}

/// What a graph's initialiser is fed for its one asset.
fn path_of(asset: &str) -> Result<PathBuf> {
    let initialiser = field(4, [field(1, "legacy_init_op"), field(2, field(1, field(1, "init")))].concat());
    let asset = field(6, [field(1, field(1, "path:0")), field(2, asset)].concat());
    let graph = MetaGraphDef::decode(&[initialiser, asset].concat()[..]).unwrap();
    Ok(graph.setup(Path::new("model"))?[0].1[0].1.clone())
}

#[test]
fn an_asset_cannot_leave_its_folder() {
    assert_eq!(path_of("en/words..txt"), Ok("model/assets/en/words..txt".into()));
    for asset in ["../words.txt", "en/../../words.txt", "/words.txt"] {
        assert_eq!(path_of(asset).unwrap_err().message, format!("its asset '{asset}' is outside its folder assets/"));
    }
}
