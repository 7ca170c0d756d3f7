// The search page. Names, captions and errors reach it only through `textContent`, so they stay text.

const RESULTS = 60;
const TYPING_PAUSE_MS = 200;
const THUMBNAILS_KEPT = 600;

const $ = (selector, within = document) => within.querySelector(selector);

/** The image to search by, if any: a `row` of the index or a `file`, with its `name`. */
let example = null;
/** Calls off the requests of the search that is on show. */
let running = new AbortController();
let typing;
/** Object URLs by row, the least lately used first. */
const thumbnails = new Map();

/** Fetches with the key, and throws the server's own words if it refuses. */
async function ask(url, options) {
  const key = sessionStorage.getItem("key");
  const response = await fetch(url, { ...options, headers: key ? { Authorization: `Bearer ${key}` } : {} });
  if (response.ok) return response;
  if (response.status === 401) {
    setLocked(true);
    throw new Error(key ? "That key is wrong." : "This server needs a key.");
  }
  throw new Error((await response.json()).error.message);
}

function setLocked(locked) {
  $("#unlock").hidden = !locked;
  $("#search").hidden = locked;
  $(locked ? "#key" : "#text").focus();
}

function say(words, failed = false) {
  $("#status").textContent = words;
  $("#status").classList.toggle("failed", failed);
}

/** An `img` cannot send the key, so its picture is fetched for it. */
async function thumbnail(row, signal) {
  const url = thumbnails.get(row) ?? URL.createObjectURL(await (await ask(`thumbnails/${row}`, { signal })).blob());
  thumbnails.delete(row);
  thumbnails.set(row, url);
  if (thumbnails.size > THUMBNAILS_KEPT) {
    const [[oldest, oldestUrl]] = thumbnails;
    URL.revokeObjectURL(oldestUrl);
    thumbnails.delete(oldest);
  }
  return url;
}

async function loadPicture(image) {
  const { signal } = running;
  try {
    image.src = await thumbnail(Number(image.dataset.row), signal);
  } catch (error) {
    const reason = Object.assign(document.createElement("div"), { className: "missing", textContent: error.message });
    if (!signal.aborted) image.replaceWith(reason);
  }
}

/** A thumbnail costs the server a whole decode, so only those near the screen are asked for. */
const nearScreen = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      nearScreen.unobserve(target);
      loadPicture(target);
    }
  },
  { rootMargin: "400px" },
);

function card({ row, image, caption, cosine }, ranked) {
  const figure = $("template").content.cloneNode(true);
  $("b", figure).textContent = ranked ? cosine.toFixed(4) : "";
  $("p", figure).textContent = caption;
  $("code", figure).textContent = image;
  $("img", figure).alt = caption ?? image;
  $("img", figure).dataset.row = row;
  $("button", figure).onclick = () => searchBy({ row, name: image.split("/").pop() });
  return figure;
}

function showExample(signal) {
  const chip = $("#example");
  const picture = $("img", chip);
  chip.hidden = !example;
  if (!example) return;
  $("span", chip).textContent = `Like ${example.name}`;
  // A browser cannot draw every format that the server reads.
  picture.hidden = true;
  picture.onload = () => (picture.hidden = false);
  if (example.file) {
    const url = (picture.src = URL.createObjectURL(example.file));
    signal.addEventListener("abort", () => URL.revokeObjectURL(url));
  } else {
    thumbnail(example.row, signal).then((url) => (picture.src = url), () => {});
  }
}

async function search() {
  clearTimeout(typing);
  running.abort();
  nearScreen.disconnect();
  const { signal } = (running = new AbortController());
  const text = $("#text").value.trim();
  history.replaceState({ text, example }, "");
  showExample(signal);

  const terms = new URLSearchParams({ top: RESULTS });
  if (text) terms.set("text", text);
  if (example && !example.file) terms.set("row", example.row);
  try {
    const { rows, results } = await (await ask(`search?${terms}`, { method: "POST", body: example?.file, signal })).json();
    const ranked = Boolean(text || example);
    $("main").replaceChildren(...results.map((result) => card(result, ranked)));
    $("main").querySelectorAll("img").forEach((image) => nearScreen.observe(image));
    scrollTo(0, 0);
    const all = `${rows.toLocaleString()} ${rows === 1 ? "image" : "images"}`;
    say(ranked ? `The nearest ${results.length} of ${all}` : `${all}. Click one for more like it, or drop one in.`);
  } catch (error) {
    if (signal.aborted) return;
    $("main").replaceChildren();
    say(error.message, true);
  }
}

/** Starts afresh from an image. The browser's Back button returns to the search before. */
function searchBy(image) {
  history.pushState(null, "");
  example = image;
  $("#text").value = "";
  search();
}

function searchByFile([file]) {
  if (file) searchBy({ file, name: file.name });
}

function restore() {
  $("#text").value = history.state?.text ?? "";
  example = history.state?.example ?? null;
  search();
}

$("#unlock").onsubmit = (event) => {
  event.preventDefault();
  // A header cannot hold more than a key can.
  if (!/^\s*[!-~]+\s*$/.test($("#key").value)) return say("That key is wrong.", true);
  sessionStorage.setItem("key", $("#key").value.trim());
  setLocked(false);
  search();
};
$("#search").onsubmit = (event) => {
  event.preventDefault();
  search();
};
$("#text").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(search, TYPING_PAUSE_MS);
};
$("#example").onclick = () => {
  example = null;
  search();
};
$("#choose").onclick = () => $("#file").click();
$("#file").onchange = ({ target }) => {
  searchByFile(target.files);
  target.value = "";
};
for (const kind of ["dragover", "dragleave", "drop"]) {
  addEventListener(kind, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", kind === "dragover");
  });
}
addEventListener("drop", (event) => searchByFile(event.dataTransfer.files));
addEventListener("paste", (event) => searchByFile(event.clipboardData.files));
addEventListener("popstate", restore);
restore();
