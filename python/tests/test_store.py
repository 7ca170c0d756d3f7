import json
import shutil
import sys

import ferroclip
import numpy as np
import pyarrow.parquet
import pytest

from support import CLIP, COMMAND, FIXTURES, assert_right, run

RECORD = {"camera": {"iso": 200}, "tags": ["café"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A store of two parts, in which row i is transformers' image i. Only row 3 has a caption."""
    root = tmp_path_factory.mktemp("store")
    for row, path in enumerate(CLIP.paths):
        (root / f"in{row // 3}").mkdir(exist_ok=True)
        shutil.copy(path, root / f"in{row // 3}/{row}.jpg")
    (root / "in1/3.txt").write_text(CLIP.strings[0])
    (root / "in1/3.json").write_text(json.dumps(RECORD))
    for photos in ["in0", "in1"]:
        run(COMMAND, "embed", photos, "--out", "out", "--model", CLIP.folder, cwd=root)
    return root / "out"


def test_a_store_opens_as_arrays_with_their_metadata(folder):
    store = ferroclip.Store(folder)
    assert (len(store), store.dimension) == (4, 48)
    assert_right(store.image_embeddings(), CLIP.images)
    texts = store.text_embeddings()
    assert not texts[:3].any()
    assert_right(texts[3:], CLIP.texts[:1])
    first, *_, last = store.metadata()
    assert first == ("in0/0.jpg", None, str(folder.parent / "in0/0.jpg"), None, None)
    assert (last.caption, last.json) == (CLIP.strings[0], RECORD)


@pytest.mark.parametrize("rows", [slice(1, None, 2), slice(9, 20), [3, 0, 3, -2], np.array([2, 1, 0])])
def test_rows_are_chosen_as_in_numpy(folder, rows, monkeypatch):
    store = ferroclip.Store(folder)
    images, names = store.image_embeddings(), np.array([row.image_path for row in store.metadata()])
    monkeypatch.setattr("ferroclip._store.CHUNK_ROWS", 2)
    np.testing.assert_array_equal(store.image_embeddings(rows), images[rows])
    assert [row.image_path for row in store.metadata(rows)] == names[rows].tolist()


def test_search_ranks_as_transformers_does(folder):
    store, cosines = ferroclip.Store(folder), CLIP.images @ CLIP.texts[0]
    for query in [CLIP.strings[0], 7 * CLIP.texts[0], CLIP.texts[:1]]:
        hits = store.search(query, top=3)
        assert [hit.row for hit in hits] == np.argsort(-cosines)[:3].tolist()
        np.testing.assert_allclose([hit.cosine for hit in hits], np.sort(cosines)[:0:-1], atol=2e-3)
        assert all(hit.metadata.image_path.endswith(f"/{hit.row}.jpg") for hit in hits)
    assert len(store.search(CLIP.images[0], top=10**30)) == 4


def test_a_version_1_store_reads_as_numpy_and_pyarrow_read_it():
    folder = FIXTURES / "store-v1"
    store = ferroclip.Store(folder, ferroclip.Model(CLIP.folder))
    for kind, embeddings in [("img_emb", store.image_embeddings()), ("text_emb", store.text_embeddings())]:
        np.testing.assert_array_equal(embeddings, np.load(folder / kind / f"{kind}_00000000000.npy"))
    table = pyarrow.parquet.read_table(folder / "metadata")
    columns = table.select(["image_path", "caption", "ferroclip_file", "ferroclip_member"]).to_pylist()
    assert [row[:4] for row in store.metadata()] == [tuple(row.values()) for row in columns]
    [hit] = store.search(store.model.embed_images([CLIP.paths[2]]), top=1)
    assert hit.metadata.image_path == "photos/launches.tar/rocket.jpg"


def test_an_open_store_outlives_its_files(folder, tmp_path):
    store = ferroclip.Store(shutil.copytree(folder, tmp_path / "copy"))
    shutil.rmtree(tmp_path / "copy")
    assert_right(store.text_embeddings([3]), CLIP.texts[:1])
    assert store.search(CLIP.images[1])[0].metadata.image_path == "in0/1.jpg"


def test_wrong_uses_are_refused(folder, tmp_path):
    with pytest.raises(ferroclip.Error, match="holds no embeddings"):
        ferroclip.Store(tmp_path)
    with pytest.raises(ferroclip.Error, match="made with another model"):
        ferroclip.Store(folder, ferroclip.Model(FIXTURES / "tiny-siglip"))
    store = ferroclip.Store(folder)
    with pytest.raises(IndexError, match="has 4"):
        store.metadata([4])
    for mask in [[True, False] * 2, np.ones(4, bool)]:
        with pytest.raises(TypeError, match="not a mask"):
            store.image_embeddings(mask)
    for query in [np.ones(47), np.ones((2, 48)), np.zeros(48), np.full(48, np.nan)]:
        with pytest.raises(ValueError, match="query"):
            store.search(query)


def test_a_forked_child_is_refused_a_search(folder):
    script = f"""
import ferroclip, os, signal
store = ferroclip.Store({str(folder)!r})
store.search([1] * 48)
if os.fork() == 0:
    signal.alarm(60)
    store.search([1] * 48)
os.wait()
"""
    assert "forked" in run(sys.executable, "-c", script).stderr


def test_a_store_made_in_eight_bits_is_searched_in_eight_bits(tmp_path):
    options = ["--model", CLIP.folder, "--precision", "int8", "--device", "cpu"]
    run(COMMAND, "embed", *CLIP.paths, "--out", "out", *options, cwd=tmp_path)
    with pytest.raises(ferroclip.Error, match="another precision"):
        ferroclip.Store(tmp_path / "out", ferroclip.Model(CLIP.folder))
    assert len(ferroclip.Store(tmp_path / "out").search("a cat")) == len(CLIP.paths)
