"""Writes tests/fixtures/parquet/ with pyarrow, in the layouts of Hugging Face datasets and img2dataset.

Image `n` is a PNG whose first pixel's red is `n`, so a test can tell which one it was given.
"""

import datetime
import io
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

FOLDER = Path(__file__).parent.parent / "tests/fixtures/parquet"
HUGGING_FACE_IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def png(number: int) -> bytes:
    file = io.BytesIO()
    Image.new("RGB", (4, 4), (number, number * 97 % 256, number * 41 % 256)).save(file, "PNG")
    return file.getvalue()


def hugging_face() -> pa.Table:
    rows = range(10)
    images = [{"bytes": png(n), "path": f"{n}.png" if n % 2 else None} for n in rows]
    return pa.table(
        {
            "image": pa.array(images, HUGGING_FACE_IMAGE),
            "text": [f"photo {n}" for n in rows],
            "alt": [f"other {n}" for n in rows],
            "id": list(rows),
            "score": [n / 3 for n in rows],
            "tags": [["a", "b"][: n % 3] for n in rows],
            "camera": [{"make": "x", "iso": 100 * n} for n in rows],
            "day": [datetime.date(2024, 1, n + 1) for n in rows],
        }
    )


def img2dataset() -> pa.Table:
    """The download of row 2 failed."""
    rows = range(4)
    return pa.table(
        {
            "caption": [f"photo {n}" for n in rows],
            "key": [f"{n:05}" for n in rows],
            "status": ["failed_to_download" if n == 2 else "success" for n in rows],
            "jpg": pa.array([None if n == 2 else png(n) for n in rows], pa.binary()),
        }
    )


def awkward() -> pa.Table:
    """Images under any name, in lists, missing and broken, beside binary columns that hold none."""
    pages = [[{"bytes": png(n), "path": None} for n in numbers] for numbers in ([1, 2], [], [3])]
    photos = [{"bytes": png(0), "path": None}, {"bytes": None, "path": "far.png"}, {"bytes": b"<html>"}]
    return pa.table(
        {
            "photo": pa.array(photos, HUGGING_FACE_IMAGE),
            "pages": pa.array(pages, pa.list_(HUGGING_FACE_IMAGE)),
            "Caption": [["first", "second"], None, []],
            # The second starts as a BMP does.
            "md5": [b"\xff\x00\x01", b"BM" + bytes(range(14)), b"\xff\x00\x01"],
            "audio": pa.array([{"bytes": b"RIFF" + b"\xff" * 2000, "path": "a.wav"}] * 3, HUGGING_FACE_IMAGE),
        }
    )


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    pq.write_table(hugging_face(), FOLDER / "hugging-face.parquet", compression="snappy", row_group_size=4)
    pq.write_table(img2dataset(), FOLDER / "img2dataset.parquet", compression="zstd")
    pq.write_table(img2dataset().drop_columns("jpg"), FOLDER / "no-images.parquet", compression="snappy")
    pq.write_table(img2dataset(), FOLDER / "brotli.parquet", compression="brotli")
    pq.write_table(awkward(), FOLDER / "awkward.parquet", compression="zstd", data_page_version="2.0")


if __name__ == "__main__":
    main()
