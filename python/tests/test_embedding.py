import io
import json
import os
import pickle
import shutil

import ferroclip
import numpy as np
import pytest
from PIL import Image

from support import BROKEN, CLIP, COMMAND, FIXTURES, IMAGES, assert_right, run

FORMS = {
    "path": lambda path: path,
    "str": str,
    "bytes": lambda path: path.read_bytes(),
    "memoryview": lambda path: memoryview(path.read_bytes()),
    "pillow": lambda path: Image.open(io.BytesIO(path.read_bytes())),
    "array": lambda path: np.asarray(Image.open(path)),
    "strided": lambda path: np.asfortranarray(Image.open(path)),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_an_image_gives_transformers_embedding(model, answers, form):
    assert_right(model.embed_images(map(FORMS[form], answers.paths)), answers.images)


def test_texts_give_transformers_embeddings(model, answers):
    assert_right(model.embed_texts(answers.strings), answers.texts)
    assert_right(model.embed_texts(np.array(answers.strings)), answers.texts)


def test_mixed_forms_keep_their_order_over_many_batches(model, answers):
    random = np.random.default_rng(0)
    rows = random.integers(len(answers.paths), size=70)
    embeddings = model.embed_images(FORMS[random.choice(list(FORMS))](answers.paths[row]) for row in rows)
    assert_right(embeddings, answers.images[rows])
    assert embeddings.flags.writeable and embeddings.flags.c_contiguous


def test_a_pillow_image_reads_like_its_file(model):
    turned = [FIXTURES / "pillow" / f"exif-6.{kind}" for kind in ["png", "tiff", "webp"]]
    paths = [*sorted(IMAGES.iterdir()), *turned, FIXTURES / "pillow/grey-alpha.png"]
    cosines = (model.embed_images(map(Image.open, paths)) * model.embed_images(paths)).sum(axis=1)
    assert [path.name for path, cosine in zip(paths, cosines, strict=True) if not cosine >= 0.9999] == []


def test_transparency_goes_onto_white_as_in_pillow(model):
    pixels = np.random.default_rng(1).integers(256, size=(3, 32, 32, 4), dtype=np.uint8)
    white = Image.new("RGBA", (32, 32), "white")
    expected = [Image.alpha_composite(white, Image.fromarray(each)).convert("RGB") for each in pixels]
    np.testing.assert_array_equal(model.embed_images(pixels), model.embed_images(expected))


def test_a_name_need_not_be_utf8(model, answers, tmp_path):
    path = shutil.copy(answers.paths[0], tmp_path / os.fsdecode(b"caf\xe9.png"))
    assert_right(model.embed_images([path]), answers.images[:1])


def test_nothing_gives_no_rows(model):
    assert model.embed_images([]).shape == model.embed_texts(iter([])).shape == (0, model.dimension)
    assert model.classify([], ["a cat"]) == []


BAD_IMAGES = [
    (BROKEN / "cut-in-half.jpg", "cut-in-half.jpg", "cut off"),
    ("no-such-file.jpg", "no-such-file.jpg", "No such file"),
    (b"<html>", "bytes", "not a"),
    (Image.open(BROKEN / "cut-in-half.jpg"), "cut-in-half.jpg", "truncated"),
    (Image.new("F", (8, 8)), "Image", "mode F"),
    (np.zeros((8, 8, 3), np.float32), "ndarray", "uint8, not float32"),
    (np.zeros((3, 8, 8), np.uint8), "ndarray", "(3, 8, 8)"),
    (np.zeros((0, 8, 3), np.uint8), "ndarray", "no pixels"),
    (None, "NoneType", "must be a path"),
]


@pytest.mark.parametrize(("image", "name", "cause"), BAD_IMAGES)
def test_a_bad_image_raises_its_index_name_and_cause(model, answers, image, name, cause):
    with pytest.raises(ferroclip.InputError) as raised:
        model.embed_images([answers.paths[0]] * 21 + [image, 3.5])
    message = str(raised.value)
    assert message.startswith("input 21 (") and name in message and cause in message
    assert str(pickle.loads(pickle.dumps(raised.value))) == message


def test_bad_inputs_can_be_reported_beside_the_good_rows(model, answers):
    errors = []
    images = [each for bad, _, _ in BAD_IMAGES for each in (answers.paths[1], bad)]
    embeddings = model.embed_images(images, on_error=errors.append)
    assert [error.index for error in errors] == list(range(1, len(images), 2))
    assert np.isnan(embeddings[1::2]).all()
    assert_right(embeddings[::2], answers.images[[1] * len(BAD_IMAGES)])

    errors.clear()
    embeddings = model.embed_texts([None, answers.strings[0], "\ud800"], on_error=errors.append)
    assert [error.index for error in errors] == [0, 2]
    assert_right(embeddings[1:2], answers.texts[:1])


@pytest.mark.parametrize("lone", ["cat.jpg", b"\xff", Image.new("L", (4, 4)), np.zeros((8, 8, 3), np.uint8)])
def test_one_input_is_not_taken_for_many(model, lone):
    for embed in [model.embed_images, model.embed_texts]:
        with pytest.raises(TypeError, match="put it in a list"):
            embed(lone)


def test_an_endless_iterable_is_read_only_a_little_ahead(model):
    pulled = 0

    def texts():
        nonlocal pulled
        while pulled < 10_000:
            pulled += 1
            yield None if pulled == 100 else "a cat"

    with pytest.raises(ferroclip.InputError, match="input 99 "):
        model.embed_texts(texts())
    assert pulled < 130


def test_an_iterables_own_error_comes_through_and_the_model_goes_on(model, answers):
    with pytest.raises(KeyError, match="gone"):
        model.embed_texts({"a": "a cat"}[key] for key in ["a"] * 30 + ["gone"])
    assert_right(model.embed_texts(answers.strings), answers.texts)


def test_progress_is_drawn_only_on_request(model, capfd):
    model.embed_texts(["a"] * 5)
    assert capfd.readouterr() == ("", "")
    model.embed_texts(["a"] * 5, progress=True)
    assert "#] 5/5, " in capfd.readouterr().err
    model.embed_texts(iter(["a"] * 5), progress=True)
    assert "\r5, " in capfd.readouterr().err


def test_classify_gives_transformers_probabilities(model, answers):
    rankings = model.classify(answers.paths, answers.strings, template="{}")
    all_cosines = answers.images @ answers.texts.T
    np.testing.assert_allclose(model.probabilities(all_cosines), answers.probabilities, rtol=1e-3)
    for scores, cosines, probabilities in zip(rankings, all_cosines, answers.probabilities, strict=True):
        order = [answers.strings.index(score.label) for score in scores]
        assert order == np.argsort(-cosines).tolist()
        np.testing.assert_allclose([score.cosine for score in scores], cosines[order], atol=2e-3)
        np.testing.assert_allclose([score.probability for score in scores], probabilities[order], atol=0.02)


def test_templates_are_averaged(model, answers):
    # With an empty label, each template is one of the texts that transformers embedded.
    templates = [f"{text}{{}}" for text in answers.strings[:2]]
    [[score]] = model.classify(answers.paths[:1], [""], template=templates)
    mean = answers.texts[:2].mean(axis=0)
    assert score.cosine == pytest.approx(answers.images[0] @ mean / np.linalg.norm(mean), abs=2e-3)


def test_classify_agrees_with_the_command(model, answers):
    labels = ["a cat", "a dog", "a rocket"]
    options = [f"--label={label}" for label in labels]
    line = run(COMMAND, "classify", answers.paths[1], *options, "--model", answers.folder, "--json").stdout
    expected = [pytest.approx(score, abs=2e-3) for score in json.loads(line)["scores"][:2]]
    bad, good = model.classify([b"", answers.paths[1]], labels, top=2, on_error=lambda error: None)
    assert (bad, [score._asdict() for score in good]) == ([], expected)


@pytest.mark.parametrize("wrong", [{"labels": []}, {"template": "a photo"}, {"template": []}, {"top": 0}])
def test_classify_refuses_wrong_arguments(model, wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        model.classify([], **{"labels": ["a cat"], **wrong})


def test_loading_says_what_is_wrong(tmp_path):
    with pytest.raises(ferroclip.Error, match=tmp_path.name):
        ferroclip.Model(tmp_path)
    with pytest.raises(ValueError, match="cuda:N"):
        ferroclip.Model(CLIP.folder, device="gpu")
    with pytest.raises(ferroclip.Error, match="no usable GPU"):
        ferroclip.Model(CLIP.folder, device="cuda:99")
    with pytest.raises(ValueError, match="batch_size"):
        ferroclip.Model(CLIP.folder, batch_size=0)


def test_a_model_describes_itself():
    model = ferroclip.Model(CLIP.folder, device="cpu", batch_size=3)
    assert (model.device, model.batch_size, model.dimension, model.fallback_reason) == ("cpu", 3, 48, None)
    assert "tiny-clip on CPU" in repr(model)
