"""Uses `ferroclip serve` through real clients: the openai package, Prometheus's parser and Chromium.

pip install openai playwright prometheus-client
python tests/server/clients.py target/debug/ferroclip
"""

import base64
import io
import json
import math
import shutil
import subprocess
import sys
import tarfile
import tempfile
import unittest
import urllib.request
from pathlib import Path

import openai
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families

PROGRAM = Path(sys.argv.pop(1)).resolve()
FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
MODEL = FIXTURES / "tiny-clip"
EXPECTED = json.loads((MODEL / "expected.json").read_text())
TEXTS = {entry["text"]: entry["embedding"] for entry in EXPECTED["texts"]}
CAT = FIXTURES / "inputs/images/cat-progressive.jpg"
ROCKET = FIXTURES / "inputs/images/rocket-640x427.jpg"
KEY = "sesame"
MARKUP = "<img src=x onerror=document.title='ran'>"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def cosine(a, b):
    return math.fsum(x * y for x, y in zip(a, b, strict=True))


def setUpModule():
    """Serves the fixtures' photos, of which one has markup for its name and its caption."""
    global URL
    folder = Path(unittest.enterModuleContext(tempfile.TemporaryDirectory()))
    (folder / "photos").mkdir()
    for name in ["cat-progressive.jpg", "rocket-640x427.jpg", "plain.png"]:
        shutil.copy(CAT.with_name(name), folder / "photos")
    with tarfile.open(folder / f"{MARKUP}.tar", "w") as tar:
        for name, content in [
            ("grey.jpg", CAT.with_name("grey.jpg").read_bytes()),
            ("grey.txt", MARKUP.encode()),
        ]:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    embed = [PROGRAM, "embed", "photos", f"{MARKUP}.tar", "--out", "index", "--model", MODEL]
    subprocess.run(embed, cwd=folder, check=True, capture_output=True)

    serve = [PROGRAM, "serve", "--index", "index", "--port", "0", "--api-key", KEY]
    server = unittest.enterModuleContext(
        subprocess.Popen(serve, cwd=folder, stderr=subprocess.PIPE, text=True)
    )
    unittest.addModuleCleanup(server.terminate)
    URL = next(line.split()[-1] for line in server.stderr if line.startswith("listening at "))


class Api(unittest.TestCase):
    def setUp(self):
        self.client = self.enterContext(openai.OpenAI(base_url=f"{URL}/v1", api_key=KEY))

    def test_texts_and_images_in_each_encoding(self):
        (model,) = self.client.models.list()
        image = "data:image/jpeg;base64," + base64.b64encode(CAT.read_bytes()).decode()
        right = [*TEXTS.values(), EXPECTED["images"][CAT.name]]
        for options in [{}, {"encoding_format": "float"}]:
            reply = self.client.embeddings.create(model=model.id, input=[*TEXTS, image], **options)
            self.assertEqual((reply.model, reply.usage.total_tokens), (model.id, len(right)))
            for entry, embedding in zip(reply.data, right, strict=True):
                self.assertGreater(cosine(entry.embedding, embedding), 0.9999)

    def test_errors_are_the_packages_own(self):
        with self.assertRaisesRegex(openai.BadRequestError, "never fetches") as caught:
            self.client.embeddings.create(
                model="any", input=f"{URL}/cat.jpg", extra_body={"modality": "image"}
            )
        self.assertEqual(caught.exception.param, "input[0]")
        with self.assertRaises(openai.AuthenticationError):
            self.client.with_options(api_key="wrong").models.list()
        with self.assertRaises(openai.APIStatusError) as caught:
            self.client.embeddings.create(model="any", input="x" * (40 << 20))
        self.assertEqual(caught.exception.status_code, 413)

    def test_prometheus_reads_the_metrics(self):
        request = urllib.request.Request(f"{URL}/metrics", headers={"Authorization": f"Bearer {KEY}"})
        with urllib.request.urlopen(request) as reply:
            families = {each.name: each for each in text_string_to_metric_families(reply.read().decode())}
        self.assertEqual(families["ferroclip_healthy"].samples[0].value, 1)
        self.assertEqual({each.type for each in families.values()}, {"counter", "gauge", "histogram"})


class Page(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        chromium = cls.enterClassContext(sync_playwright()).chromium
        cls.browser = chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        expect.set_options(timeout=30_000)

    def setUp(self):
        self.page = self.enterContext(self.browser.new_page())
        self.urls, self.errors = [], []
        self.page.on("request", lambda request: self.urls.append(request.url.removeprefix("blob:")))
        self.page.on("pageerror", self.errors.append)
        self.names, self.status = self.page.locator("figure code"), self.page.get_by_role("status")
        self.page.goto(URL)
        expect(self.status).to_have_text("This server needs a key.")
        self.enter_key(KEY)

    def tearDown(self):
        self.assertEqual([url for url in self.urls if not url.startswith(f"{URL}/")], [])
        self.assertEqual(self.errors, [])

    def enter_key(self, key):
        self.page.get_by_label("Key").fill(key)
        self.page.get_by_role("button", name="Unlock").click()

    def expect_order(self, embedding):
        """The page lists the images as transformers ranks them, and draws each."""
        images = EXPECTED["images"]
        expect(self.status).to_have_text("The nearest 4 of 4 images")
        expect(self.names).to_contain_text(sorted(images, key=lambda name: -cosine(images[name], embedding)))
        for picture in self.page.locator("figure img").all():
            expect(picture).not_to_have_js_property("naturalWidth", 0)

    def test_typing_clicking_and_going_back(self):
        self.page.get_by_label("Search").press_sequentially("a photo of a cat")
        self.expect_order(TEXTS["a photo of a cat"])
        for name in [ROCKET.name, "grey.jpg"]:
            self.page.locator("figure", has_text=name).get_by_role("button").click()
            self.expect_order(EXPECTED["images"][name])
        self.page.go_back()
        self.expect_order(EXPECTED["images"][ROCKET.name])
        self.page.go_back()
        expect(self.page.get_by_label("Search")).to_have_value("a photo of a cat")
        self.expect_order(TEXTS["a photo of a cat"])

    def test_dropping_and_choosing_an_image(self):
        make = """bytes => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], "dropped.jpg"));
            return transfer;
        }"""
        expect(self.names).to_have_count(4)
        transfer = self.page.evaluate_handle(make, list(ROCKET.read_bytes()))
        self.page.dispatch_event("main", "drop", {"dataTransfer": transfer})
        self.expect_order(EXPECTED["images"][ROCKET.name])
        with self.page.expect_file_chooser() as chooser:
            self.page.get_by_role("button", name="By image").click()
        chooser.value.set_files(CAT)
        self.expect_order(EXPECTED["images"][CAT.name])
        self.page.locator("#file").set_input_files(FIXTURES / "inputs/broken/cut-in-half.jpg")
        expect(self.status).to_contain_text("the image is cut off")

    def test_names_captions_and_queries_stay_text(self):
        figure = self.page.locator("figure", has_text="grey.jpg")
        expect(figure.locator("p")).to_have_text(MARKUP)
        expect(figure.locator("code")).to_have_text(f"{MARKUP}.tar/grey.jpg")
        file = {"name": MARKUP, "mimeType": "image/jpeg", "buffer": CAT.read_bytes()}
        self.page.locator("#file").set_input_files(file)
        expect(self.page.locator("#example span")).to_have_text(f"Like {MARKUP}")
        with self.page.expect_response(lambda response: "onerror" in response.url):
            self.page.get_by_label("Search").fill(MARKUP)
        expect(self.page.locator("img[onerror]")).to_have_count(0)
        expect(self.page).to_have_title("ferroclip")

    def test_a_wrong_key_is_asked_for_again(self):
        expect(self.names).to_have_count(4)
        self.page.evaluate("sessionStorage.clear()")
        self.page.reload()
        self.enter_key("wrong")
        expect(self.status).to_have_text("That key is wrong.")
        expect(self.names).to_have_count(0)
        self.enter_key(KEY)
        expect(self.names).to_have_count(4)

    def test_it_fits_a_phone(self):
        self.page.set_viewport_size({"width": 320, "height": 640})
        self.page.locator("figure", has_text=ROCKET.name).get_by_role("button").click()
        self.expect_order(EXPECTED["images"][ROCKET.name])
        self.assertEqual(self.page.evaluate("document.documentElement.scrollWidth"), 320)


if __name__ == "__main__":
    unittest.main()
