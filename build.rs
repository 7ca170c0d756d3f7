//! Embeds the kernels' PTX: the checked-in copy if it was built from `gpu/` as it now is, otherwise a
//! fresh build by the kernel toolchain. Stale PTX never gets in.
//!
//! Each kernel becomes a PTX module of its own, so the driver compiles only those that are used.
//!
//! | Variable | Effect |
//! | --- | --- |
//! | `FERROCLIP_PTX=update` | rebuild, and write the result to `gpu/ptx/` |
//! | `FERROCLIP_PTX=check` | rebuild, and fail if `gpu/ptx/` differs |
//! | `FERROCLIP_SKIP_PTX=1` | embed nothing: the CPU and the simulator work, a GPU is refused |
//! | `RUST_CUDA_PREFIX` | where `toolchain/setup.sh` installed, if not in its default place |

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use sha2::{Digest, Sha256};
use std::fmt::Write as _;
use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Each feature of `gpu/`, and the architecture that it is built for.
const MODULES: [(&str, &str); 3] =
    [("basic", "compute_75"), ("ampere", "compute_80"), ("hopper", "compute_90a")];
/// What the PTX depends on.
const SOURCES: [&str; 4] = ["gpu/src", "gpu/Cargo.toml", "gpu/Cargo.lock", "toolchain/rust-cuda-1.63.patch"];
const HASH_FILE: &str = "gpu/ptx/sources.sha256";

fn main() -> ExitCode {
    match build() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn build() -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let modules = if setting("FERROCLIP_SKIP_PTX").is_some() { Vec::new() } else { current_ptx(&out)? };
    let mut table = String::from("&[\n");
    for (name, ptx) in modules.iter().flat_map(|module| split_entries(module)) {
        fs::write(out.join(format!("{name}.ptx.gz")), gzip(&ptx, Compression::fast())?)?;
        writeln!(table, "({name:?}, include_bytes!(concat!(env!(\"OUT_DIR\"), \"/{name}.ptx.gz\"))),")?;
    }
    Ok(fs::write(out.join("kernels.rs"), table + "]")?)
}

fn setting(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// The text of each module, for the sources as they are.
fn current_ptx(out: &Path) -> Result<Vec<String>> {
    for path in SOURCES.iter().chain(&["gpu/ptx"]) {
        println!("cargo::rerun-if-changed={path}");
    }
    let (hash, mode) = (source_hash()?, setting("FERROCLIP_PTX"));
    let up_to_date = fs::read_to_string(HASH_FILE).is_ok_and(|recorded| recorded.trim() == hash);
    if up_to_date && mode.is_none() {
        return MODULES.iter().map(|(module, _)| checked_in(module)).collect();
    }
    let built =
        MODULES.iter().map(|(module, arch)| compile(module, arch, out)).collect::<Result<Vec<_>>>()?;
    let mut changed =
        MODULES.iter().zip(&built).filter(|((module, _), ptx)| checked_in(module).ok().as_ref() != Some(ptx));
    match mode.as_deref() {
        None => {
            println!("cargo::warning=gpu/ptx is out of date: build with FERROCLIP_PTX=update and commit it")
        }
        Some("check") if up_to_date && changed.next().is_none() => {}
        Some("check") => {
            return Err("gpu/ptx is not what gpu/ compiles to: build with FERROCLIP_PTX=update".into());
        }
        Some("update") => {
            for ((module, _), ptx) in changed {
                fs::write(format!("gpu/ptx/{module}.ptx.gz"), gzip(ptx, Compression::default())?)?;
            }
            if !up_to_date {
                fs::write(HASH_FILE, hash + "\n")?;
            }
        }
        Some(other) => return Err(format!("FERROCLIP_PTX is `{other}`, not `update` or `check`").into()),
    }
    Ok(built)
}

fn checked_in(module: &str) -> Result<String> {
    let path = format!("gpu/ptx/{module}.ptx.gz");
    let read = |file| std::io::read_to_string(GzDecoder::new(file));
    fs::File::open(&path).and_then(read).map_err(|error| format!("{path}: {error}").into())
}

fn gzip(text: &str, level: Compression) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), level);
    encoder.write_all(text.as_bytes())?;
    Ok(encoder.finish()?)
}

fn source_hash() -> Result<String> {
    fn add(path: &Path, hash: &mut Sha256) -> Result<()> {
        if path.is_dir() {
            let mut children =
                fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
            // An editor's swap and backup files are no source.
            children.retain(|child| {
                child.is_dir() || child.extension().is_some_and(|extension| extension == "rs")
            });
            children.sort();
            return children.iter().try_for_each(|child| add(child, hash));
        }
        // A checkout on Windows has the same sources with other separators.
        hash.update(path.to_string_lossy().replace('\\', "/"));
        hash.update(Sha256::digest(fs::read_to_string(path)?.replace("\r\n", "\n")));
        Ok(())
    }
    let mut hash = Sha256::new();
    SOURCES.iter().try_for_each(|source| add(Path::new(source), &mut hash))?;
    Ok(format!("{:x}", hash.finalize()))
}

fn compile(module: &str, arch: &str, out: &Path) -> Result<String> {
    let default = || env::home_dir().unwrap_or_default().join(".cache/rust-cuda-1.63");
    let compiler = setting("RUST_CUDA_PREFIX").map_or_else(default, PathBuf::from).join("bin/rust-cuda");
    if !compiler.exists() {
        return Err("building the kernels in gpu/ needs their toolchain: run toolchain/setup.sh".into());
    }
    let ptx = out.join(format!("{module}.ptx"));
    let mut command = Command::new(compiler);
    command.args(["gpu", arch]).arg(&ptx).args(["--features", module]).stdout(Stdio::null());
    if !command.status()?.success() {
        return Err(format!("gpu/ does not compile for {arch}").into());
    }
    Ok(number_symbols(&fs::read_to_string(ptx)?))
}

/// Replaces the hash that ends each mangled name, which depends on the checkout's path, by a count.
fn number_symbols(ptx: &str) -> String {
    let mut hashes = Vec::new();
    let mut pieces = ptx.split("17h");
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        text += "17h";
        match piece.split_at_checked(16) {
            Some((hash, rest))
                if rest.starts_with('E') && hash.bytes().all(|digit| digit.is_ascii_hexdigit()) =>
            {
                let number = hashes.iter().position(|known| *known == hash).unwrap_or_else(|| {
                    hashes.push(hash);
                    hashes.len() - 1
                });
                text += &format!("{number:016}{rest}");
            }
            _ => text += piece,
        }
    }
    text
}

/// Each kernel's name, with a module of everything in `ptx` but the other kernels.
fn split_entries(ptx: &str) -> Vec<(&str, String)> {
    let (mut common, mut entries, mut rest) = (String::new(), Vec::new(), ptx);
    while let Some(start) = rest.find(".visible .entry ") {
        common += &rest[..start];
        // Blocks inside a kernel are indented or followed by an instruction, but its end stands alone.
        let end = start + rest[start..].find("\n\n}\n").expect("a kernel ends") + 4;
        entries.push(&rest[start..end]);
        rest = &rest[end..];
    }
    let name = |entry: &str| entry.find('(').expect("a kernel has parameters");
    entries
        .into_iter()
        .map(|entry| (&entry[".visible .entry ".len()..name(entry)], common.clone() + rest + entry))
        .collect()
}
