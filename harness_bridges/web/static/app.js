// Every page works without this script. It adds live progress, dropping a file, and shortcuts.
"use strict";

const POLL_MS = 300, RETRY_MS = 2000;
const composer = document.querySelector("[data-console]");
const uploader = document.querySelector("[data-upload]");

const parse = (html) => new DOMParser().parseFromString(html, "text/html");
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Say above `place` why a request failed. The server's refusals are pages, or JSON. */
function complain(place, reply) {
  let message = parse(reply).querySelector("[role=alert]")?.textContent;
  if (reply.startsWith("{")) message = JSON.parse(reply).error?.message;
  const note = document.querySelector("#complaint") ?? document.createElement("p");
  Object.assign(note, { id: "complaint", className: "notice bad", role: "alert" });
  note.textContent = message ?? "The server did not take that. Reload the page, and try again.";
  place.before(note);
}

/** Redraw a running job until it ends, keeping open what the reader has opened. */
async function follow(job) {
  while (job.dataset.poll) {
    await pause(POLL_MS);
    const response = await fetch(job.dataset.poll).catch(() => null);
    if (!response || response.status === 429 || response.status >= 500) {
      await pause(RETRY_MS);
      continue;
    }
    const reply = await response.text();
    const fresh = parse(reply).getElementById(job.id);
    if (!fresh) return complain(job, reply);
    for (const step of job.querySelectorAll("[open][data-step]")) {
      fresh.querySelector(`[data-step="${step.dataset.step}"]`)?.setAttribute("open", "");
    }
    // Only the parts that changed, so that Stop is not replaced under the pointer or the focus.
    const before = [...job.children], after = [...fresh.children];
    if (before.length !== after.length) job.replaceChildren(...after);
    else before.forEach((part, at) => part.isEqualNode(after[at]) || part.replaceWith(after[at]));
    if (!fresh.dataset.poll) ["data-poll", "aria-busy"].forEach((name) => job.removeAttribute(name));
  }
}

async function runEntry() {
  const body = new URLSearchParams(new FormData(composer));
  const text = composer.elements.text.value;
  composer.elements.text.value = "";
  const response = await fetch("/console?part=1", { method: "POST", body }).catch(() => null);
  const reply = (await response?.text()) ?? "";
  const job = parse(reply).querySelector(".entry");
  if (!job) {
    composer.elements.text.value ||= text;
    return complain(composer, reply);
  }
  document.querySelector("#complaint")?.remove();
  document.querySelector("#entries").append(job);
  composer.scrollIntoView({ block: "nearest" });
  await follow(job);
  job.scrollIntoView({ block: "nearest" });
}

function compose(mode, text) {
  composer.elements.mode.value = mode;
  composer.elements.text.value = text;
  composer.elements.text.focus();
}

/** XMLHttpRequest, because fetch cannot tell how much has been sent. */
function upload(file) {
  const body = new FormData(uploader), bar = uploader.querySelector("progress");
  body.set("file", file);
  const request = new XMLHttpRequest();
  request.upload.onprogress = (event) => (bar.value = (100 * event.loaded) / event.total);
  request.onloadend = () => {
    if (request.status === 200) return location.assign(request.responseURL);
    bar.hidden = true;
    uploader.elements.file.value = "";
    complain(uploader, request.responseText);
  };
  bar.hidden = false;
  request.open("POST", "/import");
  request.send(body);
}

document.querySelectorAll("[data-poll]").forEach(follow);
// At phone width the pages are a strip that scrolls.
const here = document.querySelector(".rail [aria-current]");
here?.parentElement.scrollTo(here.offsetLeft - (innerWidth - here.offsetWidth) / 2, 0);

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form === composer && !event.submitter?.hasAttribute("formaction")) runEntry();
  else if (form.matches("[data-stop]")) fetch(form.action, { method: "POST", redirect: "manual" });
  else return;
  event.preventDefault();
});

document.addEventListener("click", (event) => {
  const { dataset, textContent } = event.target;
  if (composer && "example" in dataset) compose("cell", textContent);
  if (composer && dataset.reuse) compose(dataset.reuse, event.target.previousElementSibling.textContent);
  if (event.target.closest("[data-close]")) {
    event.preventDefault();
    event.target.closest(".toast").remove();
  }
});

document.addEventListener("change", ({ target }) => {
  if (target.type === "file" && target.files.length) upload(target.files[0]);
});

document.addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (key === "/" && !target.matches("input, textarea, select")) {
    (document.querySelector("main [name=q]") ?? document.querySelector("[name=q]"))?.select();
  } else if (key === "Enter" && (event.ctrlKey || event.metaKey) && target.matches("textarea")) {
    target.form.requestSubmit();
  } else return;
  event.preventDefault();
});

// A file may be dropped anywhere on a page that takes one.
for (const name of uploader ? ["dragover", "dragleave", "drop"] : []) {
  document.addEventListener(name, (event) => {
    event.preventDefault();
    uploader.classList.toggle("over", name === "dragover");
    const files = name === "drop" ? event.dataTransfer.files : [];
    if (files.length === 1) upload(files[0]);
    if (files.length > 1) complain(uploader, "<p role=alert>Drop one file, or a zip of several.");
  });
}
