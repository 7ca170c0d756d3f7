//! What the program says of a model, and the number of patches in a store.

use crate::{CAT, PHOTO, ferroclip, program, run};

#[test]
fn info_says_what_a_model_is() {
    for (model, facts) in [
        ("tiny-clip", ["CLIP", "48 dimensions", "then the central 32x32, bicubic"]),
        ("families/pe-core", ["PE-Core", "17 tokens", "mean [0.500, 0.500, 0.500]"]),
        ("families/naflex", ["NaFlex", "at most 26 patches of 8x8", "for a batch of 16"]),
        ("families/open-clip-resnet", ["ResNet", "convolutions, width 512, 8 heads", "to cover 64x64"]),
    ] {
        let out = run(&mut ferroclip(model, &["info"]), 0).out;
        assert!(facts.iter().all(|fact| out.contains(fact)), "{out}");
    }
}

#[test]
fn a_store_keeps_its_number_of_patches() {
    let folder = tempfile::tempdir().unwrap();
    let store = folder.path().join("store");
    let store = store.to_str().unwrap();
    let naflex = |arguments: &[&str]| ferroclip("families/naflex", arguments);
    run(&mut naflex(&["embed", PHOTO, "--out", store, "--patches", "60"]), 0);
    run(&mut naflex(&["embed", CAT, "--out", store]), 0);

    let refused = run(&mut naflex(&["embed", CAT, "--out", store, "--patches", "26"]), 1).err;
    assert!(refused.contains("number of patches"), "{refused}");
    let found = run(&mut program(&["search", "--like", PHOTO, "--index", store, "--json"]), 0).json();
    assert_eq!(found.len(), 2);
    assert!(found[0]["cosine"].as_f64().unwrap() > 0.999, "{found:?}");
}
