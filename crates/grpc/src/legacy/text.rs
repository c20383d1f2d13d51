//! Protobuf's text format, laid out as its C++ library does, because scripts search it for the likes of
//! `model_status {`. prost-reflect's own printer writes lists and commas instead.

use prost_reflect::{DynamicMessage, FieldDescriptor, Value};

/// Prints a message as one line of ASCII, so that it can be an HTTP header's value.
pub(super) fn line(message: &DynamicMessage) -> String {
    lines(message).lines().map(str::trim_start).collect::<Vec<_>>().join(" ")
}

pub(super) fn lines(message: &DynamicMessage) -> String {
    let mut text = String::new();
    message.fields().for_each(|(field, value)| write(&mut text, "", &field, value));
    text
}

fn write(text: &mut String, indent: &str, field: &FieldDescriptor, value: &Value) {
    let name = field.name();
    let kind = field.kind();
    let mut block = |fields: &mut dyn Iterator<Item = (FieldDescriptor, &Value)>| {
        *text += &format!("{indent}{name} {{\n");
        fields.for_each(|(field, value)| write(text, &format!("{indent}  "), &field, value));
        *text += &format!("{indent}}}\n");
    };
    let scalar = match value {
        Value::List(items) => return items.iter().for_each(|item| write(text, indent, field, item)),
        Value::Message(message) => return block(&mut message.fields()),
        Value::Map(map) => {
            let entry = kind.as_message().expect("a map's entries are messages");
            let mut entries: Vec<_> = map.iter().collect();
            entries.sort_by_key(|&(key, _)| key);
            for (key, value) in entries {
                block(&mut entry.fields().zip([&key.clone().into(), value]));
            }
            return;
        }
        Value::EnumNumber(number) => {
            let known = kind.as_enum().and_then(|values| values.get_value(*number));
            known.map_or_else(|| number.to_string(), |value| value.name().into())
        }
        Value::String(string) => quote(string.as_bytes()),
        Value::Bytes(bytes) => quote(bytes),
        Value::Bool(value) => value.to_string(),
        Value::I32(number) => number.to_string(),
        Value::I64(number) => number.to_string(),
        Value::U32(number) => number.to_string(),
        Value::U64(number) => number.to_string(),
        Value::F32(number) => number.to_string(),
        Value::F64(number) => number.to_string(),
    };
    *text += &format!("{indent}{name}: {scalar}\n");
}

fn quote(bytes: &[u8]) -> String {
    let escape = |&byte: &u8| match byte {
        b'"' | b'\\' | b'\n' => byte.escape_ascii().to_string(),
        b' '..=b'~' => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", bytes.iter().map(escape).collect::<String>())
}
