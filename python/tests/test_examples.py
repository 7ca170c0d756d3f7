import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
from PIL import Image

from support import BROKEN, CLIP, assert_right, run

HERE = Path(__file__).parent
EXAMPLES = HERE.parent / "examples"


@pytest.fixture
def photos(tmp_path):
    """Row i of transformers' answers is i.jpg, whose caption is text i."""
    (tmp_path / "photos").mkdir()
    for row, path in enumerate(CLIP.paths):
        shutil.copy(path, tmp_path / f"photos/{row}.jpg")
        (tmp_path / f"photos/{row}.txt").write_text(CLIP.strings[row], "utf-8")
    return tmp_path / "photos"


def example(name, *arguments):
    """Each line's cosine, and the names of its photos."""
    lines = run(sys.executable, EXAMPLES / name, CLIP.folder, *arguments).stdout.splitlines()
    return [(float(cosine), *(Path(path).stem for path in paths)) for cosine, *paths in map(str.split, lines)]


def scored(cosines, rows):
    return [(pytest.approx(cosines[row], abs=2e-3), str(row)) for row in rows]


def test_faiss_ranks_as_transformers_does(photos):
    cosines = CLIP.images @ CLIP.texts[0]
    assert example("faiss_index.py", photos, CLIP.strings[0]) == scored(cosines, np.argsort(-cosines))


def test_a_smaller_copy_is_a_near_duplicate(photos):
    Image.open(photos / "2.jpg").reduce(2).save(photos / "copy.jpg", quality=90)
    shutil.copy(BROKEN / "cut-in-half.jpg", photos)
    assert [pair for _, *pair in example("near_duplicates.py", photos, "0.999")] == [["2", "copy"]]


def test_clip_score_keeps_the_better_half(photos):
    cosines = (CLIP.images * CLIP.texts[: len(CLIP.images)]).sum(axis=1)
    least = np.median(cosines)
    assert example("clip_score.py", photos, str(least)) == scored(cosines, np.flatnonzero(cosines > least))


def test_ray_writes_a_row_for_each_good_photo(photos, tmp_path):
    shutil.copy(BROKEN / "cut-in-half.jpg", photos)
    arguments = [CLIP.folder, photos, tmp_path / "out"]
    run(sys.executable, HERE / "local_ray.py", EXAMPLES / "ray_data.py", *arguments, timeout=600)
    rows = sorted(pyarrow.parquet.read_table(tmp_path / "out").to_pylist(), key=lambda row: row["path"])
    assert [Path(row["path"]).stem for row in rows] == ["0", "1", "2", "3"]
    assert_right(np.array([row["embedding"] for row in rows], np.float32), CLIP.images)
