//! Ties a store to the model that fills it.

use std::path::Path;

use crate::input::source::{Shard, ShareRule};
use crate::model::cached_revision_v1;
use crate::store::{ModelRecord, Store, Writer};
use crate::{Engine, Precision, Result};

/// Refuses any model but the one that made `store`.
pub fn check_model(store: &Store, engine: &Engine) -> Result<()> {
    store.check_model(&record(engine, Some(store)))
}

/// The commit at which the hub model `name` made `store`, if it did and that can be known.
pub fn revision_of(store: &Store, name: &Path) -> Option<String> {
    let own = Some(store.model()).filter(|own| name == Path::new(&own.name))?;
    own.revision.clone().or_else(|| cached_revision_v1(name, &own.fingerprint))
}

/// The precision that made `store`. For one that this release lacks it is the default, which the store refuses.
pub fn precision_of(store: &Store) -> Precision {
    store.model().precision.as_deref().and_then(|name| name.parse().ok()).unwrap_or_default()
}

/// Each shard knows only its own rows, so a store must keep the rule for shares that it began with.
pub fn share_rule(store: &Store) -> ShareRule {
    if store.version() == 1 { ShareRule::Version1 } else { ShareRule::Version2 }
}

/// Opens or creates the store in `folder`, to add `engine`'s embeddings to `shard`.
pub fn open_writer(folder: &Path, engine: &Engine, shard: Shard) -> Result<Writer> {
    Writer::open(folder, record(engine, Store::find(folder)?.as_ref()), shard.index, shard.count)
}

/// A model answers to several fingerprints. Its record has the one that `store` knows, if there is one.
fn record(engine: &Engine, store: Option<&Store>) -> ModelRecord {
    let identity = engine.identity();
    let known = store.filter(|store| match store.version() {
        1 => identity.matches_v1(&store.model().fingerprint),
        _ => identity.matches(&store.model().fingerprint),
    });
    ModelRecord {
        fingerprint: known.map_or(identity.fingerprint, |store| store.model().fingerprint.clone()),
        name: identity.name,
        revision: identity.revision,
        dimensions: engine.dimension(),
        precision: (engine.precision() != Precision::F16).then(|| engine.precision().to_string()),
        patches: identity.patches,
    }
}
