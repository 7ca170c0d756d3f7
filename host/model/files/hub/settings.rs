//! The environment variables that Python's `huggingface_hub` reads.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const READ_TIMEOUT_SECONDS: u32 = 60;
const FIRST_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Settings {
    pub endpoint: String,
    pub token: Option<String>,
    pub offline: bool,
    /// `None` where there is not even a home folder.
    pub cache: Option<PathBuf>,
    /// How long a server may stay silent.
    pub read_timeout: Duration,
    /// The wait before the first retry. Each later one is twice the last.
    pub first_pause: Duration,
}

impl Settings {
    pub fn of_process() -> Self {
        Self::read(|name| std::env::var_os(name))
    }

    pub fn read(environment: impl Fn(&str) -> Option<OsString>) -> Self {
        let path = |name: &str| environment(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let text = |name: &str| path(name).map(|value| value.to_string_lossy().trim().to_owned());
        let folder = |name: &str| {
            let folder = path(name)?;
            let in_home = folder.strip_prefix("~").ok().and_then(|rest| Some(path("HOME")?.join(rest)));
            Some(in_home.unwrap_or(folder))
        };
        let is_on = |value: String| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str());

        let caches = folder("XDG_CACHE_HOME").or_else(|| Some(path("HOME")?.join(".cache")));
        let home = folder("HF_HOME").or(caches.map(|caches| caches.join("huggingface")));
        let cache = folder("HF_HUB_CACHE")
            .or_else(|| folder("HUGGINGFACE_HUB_CACHE"))
            .or_else(|| Some(home.as_ref()?.join("hub")));
        let token = text("HF_TOKEN").or_else(|| text("HUGGING_FACE_HUB_TOKEN")).or_else(|| {
            let file = folder("HF_TOKEN_PATH").or_else(|| Some(home?.join("token")))?;
            Some(std::fs::read_to_string(file).ok()?.trim().to_owned())
        });
        let withholds_token = text("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_some_and(is_on);
        let timeout = text("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse().ok());
        Self {
            endpoint: text("HF_ENDPOINT").as_deref().unwrap_or(DEFAULT_ENDPOINT).trim_end_matches('/').into(),
            token: token.filter(|token| !token.is_empty() && !withholds_token),
            offline: text("HF_HUB_OFFLINE").or_else(|| text("TRANSFORMERS_OFFLINE")).is_some_and(is_on),
            cache,
            read_timeout: Duration::from_secs(timeout.unwrap_or(READ_TIMEOUT_SECONDS).into()),
            first_pause: FIRST_PAUSE,
        }
    }
}
