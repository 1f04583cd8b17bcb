//! Built-ins that upstream DAPHNE knows, and that are refused with a reason instead of as unknown.

pub fn reason(function: &str) -> Option<&'static str> {
    Some(match function {
        "count" => "use `nrow`, `ncell` or `groupCount`",
        "openFile" | "openDevice" | "openFileOnTarget" | "readCsv" | "close" => {
            "files have no handles; use `readMatrix`, `readFrame` and `write`"
        }
        "receiveFromNumpy" | "saveDaphneLibResult" => "use `receiveMatrix`, `receiveFrame` and `send`",
        _ => return None,
    })
}
