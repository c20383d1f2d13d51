//! An AOTInductor package takes and gives flat lists of tensors. Its call specification says how they were nested,
//! and Triton names each by its path: `ARGS[0]`, `KWARGS[mask]`, `RESULT[boxes][1]`.

use serde_json::Value;

/// The paths of the inputs and of the outputs, from their serialized pytree specifications.
pub(crate) fn paths(inputs: &str, outputs: &str) -> Option<(Vec<String>, Vec<String>)> {
    // Each specification is a pair of a protocol number and a tree.
    let tree = |text: &str| serde_json::from_str::<Value>(text).ok()?.get(1).cloned();
    let inputs = tree(inputs)?;
    let mut named = (Vec::new(), Vec::new());
    for (root, branch) in ["ARGS", "KWARGS"].iter().zip(inputs["children_spec"].as_array()?) {
        walk(branch, root, &mut named.0)?;
    }
    walk(&tree(outputs)?, "RESULT", &mut named.1)?;
    Some(named)
}

fn walk(node: &Value, path: &str, leaves: &mut Vec<String>) -> Option<()> {
    if node["type"].is_null() {
        leaves.push(path.into());
        return Some(());
    }
    // A dictionary's context is its keys, as JSON within the JSON.
    let keys = node["context"].as_str().and_then(|context| serde_json::from_str::<Vec<Value>>(context).ok());
    for (index, child) in node["children_spec"].as_array()?.iter().enumerate() {
        let key = match keys.as_ref().and_then(|keys| keys.get(index)) {
            Some(Value::String(key)) => key.clone(),
            Some(Value::Number(key)) => key.to_string(),
            _ => index.to_string(),
        };
        walk(child, &format!("{path}[{key}]"), leaves)?;
    }
    Some(())
}
