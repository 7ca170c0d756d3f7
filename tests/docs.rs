//! Holds the manual to the source: its links lead somewhere, and each Rust block is compiled or is a quotation.
//!
//! A block is a quotation if the line before it is a link to a source file. Its lines must be in that file, in a
//! row but for indentation, and `// ...` stands for any that are left out.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// `host/lib.rs` makes doctests of its blocks.
const LIBRARY: &str = "docs/library.md";
/// Its blocks are new files, edits and commands, which [`adding_a_kernel_works_word_for_word`] carries out.
const WALKTHROUGH: &str = "docs/guide/add-a-kernel.md";

struct Block {
    /// The last line of text before it.
    lead: String,
    language: String,
    text: String,
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.as_ref().display()))
}

fn pages() -> Vec<PathBuf> {
    let files = ["docs", "docs/guide"].into_iter().flat_map(|folder| fs::read_dir(folder).unwrap());
    files.map(|file| file.unwrap().path()).filter(|path| path.extension() == Some("md".as_ref())).collect()
}

fn blocks(page: impl AsRef<Path>) -> Vec<Block> {
    let page = read(page);
    let pieces: Vec<&str> = page.split("\n```").collect();
    let block = |[prose, fenced]: &[&str; 2]| {
        let (language, text) = fenced.split_once('\n').unwrap();
        let lead = prose.trim_end().lines().last().unwrap_or_default();
        Block { lead: lead.into(), language: language.into(), text: format!("{text}\n") }
    };
    pieces.as_chunks().0.iter().map(block).collect()
}

/// The targets of the links in `text` that stay in the repository.
fn links(text: &str) -> impl Iterator<Item = &str> {
    let targets = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
    targets.filter(|target| !target.contains("://"))
}

fn is_quoted_from(quotation: &str, source: &str) -> bool {
    let trimmed = |text: &str| text.lines().map(|line| format!("{}\n", line.trim())).collect::<String>();
    let (quotation, source) = (trimmed(quotation), trimmed(source));
    quotation.split("// ...\n").try_fold(&*source, |rest, run| Some(rest.split_once(run)?.1)).is_some()
}

#[test]
fn a_quotation_that_has_drifted_is_noticed() {
    let source = "fn f() {\n    a();\n    b();\n    c();\n}\n";
    assert!(is_quoted_from("a();\n// ...\nc();\n", source));
    for drifted in ["a();\nc();\n", "c();\n// ...\na();\n", "a(1);\n"] {
        assert!(!is_quoted_from(drifted, source), "{drifted}");
    }
}

#[test]
fn rust_blocks_are_compiled_or_quoted() {
    for page in pages().iter().filter(|page| !page.ends_with(LIBRARY) && !page.ends_with(WALKTHROUGH)) {
        for Block { lead, text, .. } in blocks(page).iter().filter(|block| block.language.starts_with("rust"))
        {
            let Some(source) = links(lead).filter(|target| target.ends_with(".rs")).last() else {
                panic!("{}: no link to its source comes before\n{text}", page.display());
            };
            let quoted = is_quoted_from(text, &read(page.with_file_name(source)));
            assert!(quoted, "{}: {source} no longer has\n{text}", page.display());
        }
    }
}

#[test]
fn links_lead_to_files_and_headings() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
    };
    let mut broken = Vec::new();
    for page in pages() {
        for link in links(&read(&page)) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let is_heading = |line: &str| line.starts_with('#') && anchor(line) == heading;
            if !target.exists() || !(heading.is_empty() || read(&target).lines().any(is_heading)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

/// The file that a block of the walkthrough is for: the last code span before it.
fn file_of(block: &Block) -> &str {
    block.lead.rsplit('`').nth(1).unwrap()
}

/// Adds the lines of `diff` that start with `+`, each after the line above it.
fn edited(mut file: String, diff: &str) -> String {
    for (above, line) in diff.lines().zip(diff.lines().skip(1)) {
        if let Some(added) = line.strip_prefix('+') {
            let above = format!("\n{}\n", &above[1..]);
            assert_eq!(file.matches(&above).count(), 1, "{WALKTHROUGH} needs one line {above:?}");
            file = file.replace(&above, &format!("{above}{added}\n"));
        }
    }
    file
}

#[test]
fn the_walkthroughs_folders_exist_and_its_edits_apply() {
    for block in blocks(WALKTHROUGH) {
        match &*block.language {
            "diff" => assert_ne!(edited(read(file_of(&block)), &block.text), read(file_of(&block))),
            "rust" => assert!(Path::new(file_of(&block)).parent().unwrap().is_dir(), "{}", block.lead),
            _ => {}
        }
    }
}

#[test]
#[ignore = "builds a copy of the repository, and needs the kernel toolchain"]
fn adding_a_kernel_works_word_for_word() {
    let copy = Path::new(env!("CARGO_TARGET_TMPDIR")).join("walkthrough");
    let shell = |folder: &Path, script: &str| {
        let mut shell = Command::new("bash");
        shell.args(["-euxo", "pipefail", "-c", script]).current_dir(folder).env("COPY", &copy);
        for variable in ["FERROCLIP_PTX", "FERROCLIP_SKIP_PTX", "CARGO_TARGET_DIR"] {
            shell.env_remove(variable);
        }
        assert!(shell.status().unwrap().success(), "{script}");
    };
    // The copy starts with this build's dependencies, which saves compiling them again.
    let script = r#"rm -rf "$COPY"; mkdir -p "$COPY/target"; cp -a "$COPY/../../debug" "$COPY/target"
        git ls-files -z | xargs -0 cp -p --parents -t "$COPY""#;
    shell(Path::new("."), script);

    for block in blocks(WALKTHROUGH) {
        let file = || copy.join(file_of(&block));
        match &*block.language {
            "rust" => fs::write(file(), &block.text).unwrap(),
            "diff" => fs::write(file(), edited(read(file()), &block.text)).unwrap(),
            "sh" => shell(&copy, &block.text),
            _ => {}
        }
    }
    fs::remove_dir_all(copy).unwrap();
}
