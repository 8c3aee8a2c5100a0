//! How Prometheus's text format spells names, labels and help.

/// The library's own metrics start with this, and later versions may have more of them.
const OWN_PREFIX: &str = "spheromak_";
const LONGEST_VALUE_BYTES: usize = 1024;
const NAME_RULE: &str = "has only ASCII letters, digits and `_`, and does not start with a digit";

/// Spells a series as `name{a="1",b="2"}`, with its labels sorted, or says what is wrong.
pub(super) fn series_name(name: &str, labels: &[(&str, &str)]) -> Result<String, String> {
    if !is_name(name) {
        return Err(format!("a name {NAME_RULE}"));
    }
    if name.starts_with(OWN_PREFIX) {
        return Err(format!("names that start with `{OWN_PREFIX}` are the library's"));
    }
    if labels.is_empty() {
        return Ok(name.into());
    }
    let mut labels = labels.to_vec();
    labels.sort_unstable();
    if let Some(pair) = labels.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        return Err(format!("it has the label {:?} twice", pair[0].0));
    }
    let labels = labels.into_iter().map(spell_label).collect::<Result<Vec<_>, _>>()?;
    Ok(format!("{name}{{{}}}", labels.join(",")))
}

fn spell_label((name, value): (&str, &str)) -> Result<String, String> {
    if !is_name(name) {
        return Err(format!("it has the label {name:?}, but a label's name {NAME_RULE}"));
    }
    if name.starts_with("__") {
        return Err(format!("it has the label {name:?}, but those with `__` are Prometheus's"));
    }
    if value.len() > LONGEST_VALUE_BYTES {
        return Err(format!("the value of its label {name:?} is over {LONGEST_VALUE_BYTES} bytes"));
    }
    Ok(format!("{name}=\"{}\"", escape(value).replace('"', "\\\"")))
}

/// The lines that come before the series of one name.
pub(super) fn heading(name: &str, help: &str, kind: &str) -> String {
    format!("# HELP {name} {}\n# TYPE {name} {kind}\n", escape(help))
}

fn escape(text: &str) -> String {
    text.replace('\\', "\\\\").replace('\n', "\\n")
}

fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
