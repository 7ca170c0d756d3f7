//! Tars as other tools write them, from files and from pipes.

use std::io::Write;
use std::process::Stdio;

use serde::Deserialize;
use serde_json::json;
use tar::EntryType;

use crate::harness::*;

/// Each word is a member: `0.png=7` is image 7, `0.txt=cat` a text, `a>b` a hard link and `a~b` a symbolic one.
fn packed(members: &str) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for member in members.split(' ') {
        let mut header = tar::Header::new_gnu();
        let (name, rest) = member.split_once(['=', '>', '~']).unwrap();
        if member.contains('=') {
            let bytes = if name.ends_with("png") || name.ends_with("jpg") {
                image(rest.parse().unwrap())
            } else {
                rest.into()
            };
            header.set_size(bytes.len() as u64);
            tar.append_data(&mut header, name, &bytes[..]).unwrap();
        } else {
            header.set_size(0);
            header.set_entry_type(if member.contains('>') { EntryType::Link } else { EntryType::Symlink });
            tar.append_link(&mut header, name, rest).unwrap();
        }
    }
    tar.into_inner().unwrap()
}

fn piped(sandbox: &Sandbox, words: &str, input: &[u8]) -> Run {
    let mut command = sandbox.command(words);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(move || pipe.write_all(input));
        child.wait_with_output().unwrap().into()
    })
}

/// Embeds a tar into the store `out` in each of the three ways that one is read.
fn each_way(tar: &[u8], check: impl Fn(&Sandbox, Run)) {
    for file in [tar.to_vec(), gzip(tar)] {
        let sandbox = Sandbox::new();
        sandbox.write("0.tar", file);
        check(&sandbox, sandbox.run("embed 0.tar --out out"));
    }
    let sandbox = Sandbox::new();
    check(&sandbox, piped(&sandbox, "embed - --out out", tar));
}

/// Each row as `member=image:caption`, by member.
fn summary(sandbox: &Sandbox) -> String {
    let images = embed_images(&mut model(), &[0, 1, 2]);
    let describe = |row: &Row| {
        let image = images.iter().position(|image| same(image, &row.image)).unwrap();
        let [member, caption] =
            ["ferroclip_member", "caption"].map(|name| row.cells[name].as_str().unwrap_or(""));
        format!("{member}={image}:{caption}")
    };
    let mut rows: Vec<String> = sandbox.rows("out").iter().map(describe).collect();
    rows.sort();
    rows.join(" ")
}

#[test]
fn the_content_decides_what_is_a_tar() {
    let sandbox = Sandbox::new();
    let shard = |number: usize| tar(&samples([number]));
    sandbox.write("in/0.tar.gz", gzip(&shard(0)));
    sandbox.write("in/1.tar", gzip(&shard(1)));
    sandbox.write("in/2.tgz", shard(2));
    sandbox.write("in/3", shard(3));
    sandbox.write("in/4.gz", [gzip(&shard(4)), vec![0; 700]].concat());
    sandbox.write("in/5.tar", [shard(5), shard(6)].concat());
    sandbox.write("7.bin", gzip(&shard(7)));
    sandbox.write("in/log.gz", gzip(b"no tar"));
    let run = sandbox.run("embed in 7.bin --out out");
    run.counts(8, 0, 0);
    assert_eq!(notes(&run), ["1 not read: 1 .gz"]);
    sandbox.assert_holds("out", 0..8);
    assert_eq!(json_lines(&sandbox.run("embed in 7.bin").succeeded()).len(), 8);
}

#[test]
fn a_gzipped_tar_with_a_wrong_checksum_is_reported() {
    let (sandbox, mut file) = (Sandbox::new(), gzip(&tar(&samples(0..2))));
    let checksum = file.len() - 8;
    file[checksum] ^= 1;
    sandbox.write("0.tgz", file);
    assert_eq!(sandbox.run("embed 0.tgz --out out").code, Some(1));
    assert_eq!(sandbox.failures("out"), ["0.tgz: not a tar, or a damaged one"]);
}

#[test]
fn a_tar_that_ends_in_more_zeros_than_padding_is_reported() {
    let mut unfinished = packed("0.png=0 0.txt=cat 1.png=1 1.txt=dog 2.png=2");
    let mut padded = unfinished.clone();
    // In the middle of the second caption.
    unfinished.truncate(3 * 1024 + 513);
    unfinished.resize(100 * 10240, 0);
    each_way(&unfinished, |sandbox, run| {
        run.counts(1, 0, 2);
        assert_eq!(summary(sandbox), "0.png=0:cat");
        assert!(sandbox.failures("out")[1].ends_with("as an unfinished download does"));
    });
    padded.resize(1 << 20, 0);
    each_way(&padded, |_, run| run.counts(3, 0, 0));
}

#[test]
fn a_cut_tar_in_no_order_stores_no_image_without_its_caption() {
    let whole = packed("0.png=0 1.png=1 2.png=2 0.txt=cat 1.txt=dog 2.txt=cow");
    each_way(&whole[..4 * 1024], |sandbox, run| {
        run.counts(1, 0, 3);
        assert_eq!(summary(sandbox), "0.png=0:cat");
    });
}

#[test]
fn a_named_pipe_that_is_used_again_gets_a_warning() {
    let sandbox = Sandbox::new();
    assert!(std::process::Command::new("mkfifo").arg(sandbox.path("pipe")).status().unwrap().success());
    for is_again in [false, true] {
        let pipe = sandbox.path("pipe");
        std::thread::spawn(move || std::fs::write(pipe, packed("0.png=0")));
        let run = sandbox.run("embed pipe --out out");
        assert_eq!(run.stderr.contains("a named pipe has rows already"), is_again, "{run:?}");
    }
}

#[test]
fn what_comes_from_a_pipe_is_known_by_its_content() {
    let sandbox = Sandbox::new();
    let (first, second) = (packed("a.png=0 a.txt=one"), packed("a.png=1 a.txt=two"));
    piped(&sandbox, "embed - --out out", &first).counts(1, 0, 0);
    piped(&sandbox, "embed /dev/fd/0 --out out", &gzip(&first)).counts(0, 1, 0);
    piped(&sandbox, "embed /dev/stdin --out out", &second).counts(1, 0, 0);
    assert_eq!(summary(&sandbox), "a.png=0:one a.png=1:two");

    assert_eq!(json_lines(&piped(&sandbox, "embed -", &image(0)).succeeded())[0]["image"], "/dev/stdin");
    piped(&sandbox, "embed - --shard 0/2", &first).refused("a pipe with no name");
}

#[test]
fn a_repeated_key_gives_nothing_to_the_first_sample() {
    for (members, kept) in [
        ("k.png=0 k.txt=cat k.png=1 k.txt=coffee", "k.png=0:cat"),
        ("k.txt=cat k.png=0 k.txt=coffee k.png=1", "k.png=0:cat"),
        ("k.png=0 k.png=1 k.txt=coffee", "k.png=0:"),
        ("k.png=0 m.png=2 k.txt=coffee k.png=1", "k.png=0: m.png=2:"),
        ("k.png=0 k.txt=cat k.jpg=1 k.txt=coffee m.png=2 m.txt=horse", "k.png=0:cat m.png=2:horse"),
        ("k.png=0 k.txt=cat k.txt=coffee", "k.png=0:cat"),
    ] {
        each_way(&packed(members), |sandbox, run| {
            run.counts(kept.split(' ').count(), 0, 1);
            assert_eq!(summary(sandbox), kept, "{members}");
            assert!(sandbox.failures("out")[0].ends_with("an earlier member has the same name"));
        });
    }
}

#[test]
fn long_endings_and_labels_are_part_of_their_sample() {
    let members =
        r#"0.png=0 0.caption.txt=cat 0.info.json={"id":5} 0.cls=3 1.png=1 1.alt.txt=no 1.txt=dog 1.cls=4"#;
    let check = |sandbox: &Sandbox, run: Run| {
        run.counts(2, 0, 0);
        assert_eq!(notes(&run), ["1 not read: 1 .txt"]);
        assert_eq!(cells(sandbox, "caption id cls"), json!([["cat", 5, 3], ["dog", null, 4]]));
    };
    each_way(&packed(members), check);

    let sandbox = Sandbox::new();
    tar::Archive::new(&packed(members)[..]).unpack(sandbox.path("in")).unwrap();
    check(&sandbox, sandbox.run("embed in --out out"));
}

#[test]
fn links_in_a_tar_are_followed() {
    let members = "a/s.png~../2.png 0.png=0 0.txt=cat 2.png=2 1.png>0.png 2.txt>0.txt out.png~../0.png";
    each_way(&packed(members), |sandbox, run| {
        run.counts(4, 0, 1);
        assert_eq!(summary(sandbox), "0.png=0:cat 1.png=0: 2.png=2:cat a/s.png=2:");
        assert!(sandbox.failures("out")[0].contains("out.png: a link to a file that is not in the tar"));
    });
}

#[test]
fn a_tar_longer_than_a_window_loses_nothing() {
    let mut files = samples(0..40);
    files.iter_mut().step_by(3).for_each(|(_, image)| image.resize(1 << 20, 0));
    let whole = [tar(&files), packed("link.png>00000.png")];
    let sandbox = Sandbox::new();
    piped(&sandbox, "embed - --out out", &whole[0]).counts(40, 0, 0);
    sandbox.assert_holds("out", 0..40);

    sandbox.write("0.tgz", gzip(&whole.concat()));
    let lines = json_lines(&sandbox.run("embed 0.tgz").succeeded());
    assert_eq!((lines.len(), &lines[40]["image"]), (41, &json!("0.tgz/link.png")));
    let [first, link] = [0, 40].map(|line| Vec::<f32>::deserialize(&lines[line]["embedding"]).unwrap());
    assert!(same(&first, &link));
}

#[test]
fn members_are_excluded_and_counted_as_files_are() {
    let sandbox = Sandbox::new();
    sandbox.write("0.tar", packed("a.png=0 d/@eaDir/a.png/t.png=1 d/b.jpg=2 d/b.txt=its d/c.mp4=film"));
    let run = sandbox.run("embed 0.tar --out out --exclude d/*.jpg");
    run.counts(1, 0, 0);
    assert!(
        matches!(notes(&run)[..], [excluded, "1 not read: 1 .mp4"] if excluded.starts_with("2 excluded"))
    );
}

#[test]
fn a_series_of_tars_is_shared_evenly() {
    for (name, input) in [("in/train-#-of-00016.tar", "in"), ("#/data.tar", "{00000..00015}/data.tar")] {
        let sandbox = Sandbox::new();
        (0..16).for_each(|n| sandbox.write(name.replace('#', &format!("{n:05}")), tar(&samples([n]))));
        for shard in 0..4 {
            sandbox.run(&format!("embed {input} --out out --shard {shard}/4")).counts(4, 0, 0);
        }
        sandbox.assert_holds("out", 0..16);
    }
}
