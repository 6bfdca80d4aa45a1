//! JSON for people and for diffs: a value takes one line if it fits, and otherwise one for each part.

use serde_json::{Value, json};

const WIDTH: usize = 160;
/// These keys lead, so that a file starts by saying what it is.
const FIRST: [&str; 6] = ["$schema", "asyncapi", "info", "title", "description", "servers"];

pub(crate) fn json(value: &Value) -> String {
    laid_out(value, 0) + "\n"
}

fn laid_out(value: &Value, depth: usize) -> String {
    let (open, close, parts): (_, _, Vec<_>) = match value {
        Value::Array(items) => ('[', ']', items.iter().map(|it| laid_out(it, depth + 1)).collect()),
        Value::Object(fields) => {
            let mut fields: Vec<_> = fields.iter().collect();
            let rank = |key| FIRST.iter().position(|first| *first == key).unwrap_or(FIRST.len());
            fields.sort_by_key(|&(key, value)| match value.is_string() || depth == 0 {
                true => (rank(key.as_str()), key),
                false => (FIRST.len(), key),
            });
            let field = |(key, value)| format!("{}: {}", json!(key), laid_out(value, depth + 1));
            ('{', '}', fields.into_iter().map(field).collect())
        }
        _ => return value.to_string(),
    };
    let line = format!("{open}{}{close}", parts.join(", "));
    if line.len() <= WIDTH && !line.contains('\n') {
        return line;
    }
    let margin = "  ".repeat(depth);
    format!("{open}\n{margin}  {}\n{margin}{close}", parts.join(&format!(",\n{margin}  ")))
}
