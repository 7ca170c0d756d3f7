//! A model as its files define it, on no device.

use std::path::Path;
use std::sync::{Mutex, OnceLock, PoisonError};

use super::description::{Scoring, TowerWeights};
use super::families::{self, Description, ReadTokenizer};
use super::files::repository::Repository;
use super::files::tokenizer::Tokenizer;
use super::identity::{self, Identity, SourcesV1};
use crate::Result;
use crate::resize::{Resize, Size};

/// All that is needed to run a model. Threads may share it.
pub struct Definition {
    pub family: &'static str,
    pub image: TowerWeights,
    pub text: TowerWeights,
    pub resize: Resize,
    pub scoring: Scoring,
    repository: Repository,
    read_tokenizer: ReadTokenizer,
    tokenizer: OnceLock<Tokenizer>,
    reading_tokenizer: Mutex<()>,
    sources_v1: Option<SourcesV1>,
}

impl Definition {
    /// Opens a folder, or a Hugging Face id at a branch, tag or commit. See [`families::describe`] for `patches`.
    pub fn open(model: &Path, revision: Option<&str>, patches: Option<u32>) -> Result<Self> {
        let mut repository = Repository::at(model, revision)?;
        let Description { family, image, text, resize, scoring, read_tokenizer, sources_v1 } =
            families::describe(&mut repository, patches)?;
        let (tokenizer, reading_tokenizer) = Default::default();
        Ok(Self {
            family,
            image,
            text,
            resize,
            scoring,
            repository,
            read_tokenizer,
            tokenizer,
            reading_tokenizer,
            sources_v1,
        })
    }

    /// The hub id or the canonical folder.
    pub fn name(&self) -> String {
        self.repository.name()
    }

    /// Reads the tokenizer, if there is one, and a sample of the weights.
    pub fn identity(&self) -> Identity {
        let (fingerprint_v1, other_fingerprint_v1) =
            self.sources_v1.as_ref().map(SourcesV1::fingerprints).unwrap_or_default();
        Identity {
            name: self.name(),
            revision: self.repository.commit().map(str::to_owned),
            fingerprint: identity::fingerprint(
                [&self.image, &self.text],
                &self.resize,
                self.tokenizer().ok(),
            ),
            patches: if let Size::Patches { most, .. } = self.resize.size { Some(most) } else { None },
            fingerprint_v1,
            other_fingerprint_v1,
        }
    }

    /// It is read on first use, as images need none.
    pub fn tokenizer(&self) -> Result<&Tokenizer> {
        if let Some(tokenizer) = self.tokenizer.get() {
            return Ok(tokenizer);
        }
        // One thread reads it while the others wait. A failure may pass, so it is not kept.
        let _turn = self.reading_tokenizer.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(tokenizer) = self.tokenizer.get() {
            return Ok(tokenizer);
        }
        let tokenizer = (self.read_tokenizer)(&self.repository, &self.text)?;
        Ok(self.tokenizer.get_or_init(|| tokenizer))
    }
}

/// The commit of a hub model that made a version 1 store, if the cache holds it. Such a store knows
/// only its model's name and fingerprint. This makes no request.
pub fn cached_revision_v1(model: &Path, fingerprint: &str) -> Option<String> {
    find_commit_v1(&Repository::open(model).ok()?, fingerprint)
}

fn find_commit_v1(repository: &Repository, fingerprint: &str) -> Option<String> {
    repository.cached_commits().into_iter().find_map(|mut repository| {
        let (usual, other) = families::describe(&mut repository, None).ok()?.sources_v1?.fingerprints();
        let matches = usual == fingerprint || other.as_deref() == Some(fingerprint);
        repository.commit().filter(|_| matches).map(str::to_owned)
    })
}

const _: () = {
    const fn is_shared_by_threads<T: Send + Sync>() {}
    is_shared_by_threads::<Definition>();
};

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::testing::fixture;

    #[test]
    fn a_version_1_store_finds_its_commit_in_the_cache() {
        let cache = tempfile::tempdir().unwrap();
        let snapshot = |commit: &str| cache.path().join("models--owner--name/snapshots").join(commit);
        fs::create_dir_all(snapshot("0-unfinished")).unwrap();
        for (commit, model) in [("1", "tiny-siglip"), ("2", "tiny-clip")] {
            fs::create_dir_all(snapshot(commit)).unwrap();
            for file in fs::read_dir(fixture(model)).unwrap().map(Result::unwrap) {
                fs::copy(file.path(), snapshot(commit).join(file.file_name())).unwrap();
            }
        }
        // Version 1 hashed this file only if Python had fetched it.
        let nested = r#"{"image_processor": {"size": 40, "crop_size": 32}}"#;
        fs::write(snapshot("2").join("processor_config.json"), nested).unwrap();
        let with_nested = Definition::open(&snapshot("2"), None, None).unwrap().identity().fingerprint_v1;

        let repository = Repository::in_cache("owner/name", cache.path());
        let hashes = ["05c01b062750081d", "51f8475c5a5f67bc", &with_nested, "0000000000000000"];
        let commits = hashes.map(|hash| find_commit_v1(&repository, hash));
        assert_eq!(commits.each_ref().map(Option::as_deref), [Some("1"), Some("2"), Some("2"), None]);
    }
}
