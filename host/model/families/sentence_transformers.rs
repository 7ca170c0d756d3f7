//! sentence-transformers' layout: a checkpoint of transformers, in a folder that `modules.json` names.

use serde::Deserialize;

use crate::model::files::hub::is_plain_name;
use crate::model::files::json::{Object, read_text};
use crate::model::files::repository::Repository;
use crate::{Error, Result};

#[derive(Deserialize)]
struct Module {
    path: String,
    /// Its class, after those of the packages that hold it.
    #[serde(rename = "type")]
    class: String,
}

/// Moves to the checkpoint's folder.
pub fn enter(repository: &mut Repository) -> Result<()> {
    let path = repository.file("modules.json")?;
    let refuse = |cause: String| Error::file(&path, cause);
    let modules: Vec<Module> = serde_json::from_str(&read_text(&path)?)
        .map_err(|error| refuse(format!("not a list of modules: {error}")))?;
    let [model, rest @ ..] = &modules[..] else { return Err(refuse("it lists no module".into())) };
    // Embeddings have unit length anyway.
    let other = [model].into_iter().find(|module| !module.class.ends_with(".CLIPModel"));
    if let Some(Module { class, .. }) =
        other.or(rest.iter().find(|module| !module.class.ends_with(".Normalize")))
    {
        return Err(refuse(format!("the module {class:?} is not supported, only a CLIPModel")));
    }
    if !is_plain_name(&model.path) {
        return Err(refuse(format!("{:?} is not the name of a folder beside it", model.path)));
    }
    if let Some(path) = repository.optional("config_sentence_transformers.json")? {
        let settings = Object::read(&path)?;
        settings.refuse("default_prompt_name", "a prompt before every text is not supported")?;
        settings.refuse("truncate_dim", "shortened embeddings are not supported")?;
    }
    repository.enter(&model.path);
    Ok(())
}
