//! The codes under which strings are stored in cells. A string that gets one is kept until the process ends.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, PoisonError, RwLock};

struct Table {
    codes: HashMap<Arc<str>, u32>,
    texts: Vec<Arc<str>>,
}

/// Cells start as 0, which is therefore the empty string.
static TABLE: LazyLock<RwLock<Table>> =
    LazyLock::new(|| RwLock::new(Table { codes: [("".into(), 0)].into(), texts: vec!["".into()] }));

pub fn code(text: &str) -> u32 {
    let mut table = TABLE.write().unwrap_or_else(PoisonError::into_inner);
    if let Some(&code) = table.codes.get(text) {
        return code;
    }
    let code = u32::try_from(table.texts.len()).expect("memory ends before the codes do");
    let text = Arc::<str>::from(text);
    table.texts.push(text.clone());
    table.codes.insert(text, code);
    code
}

pub fn text(code: u32) -> Arc<str> {
    TABLE.read().unwrap_or_else(PoisonError::into_inner).texts[code as usize].clone()
}

/// All codes are below it.
pub fn count() -> usize {
    TABLE.read().unwrap_or_else(PoisonError::into_inner).texts.len()
}
