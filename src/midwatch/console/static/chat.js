// The browser keeps each message, with a key of its own, until the gateway says that it is stored.
// Sending it again with that key is harmless, so reloads and restarts neither lose nor repeat one.

const AGAIN_MS = 1000;
const WITHIN_MS = 10000;
const SLOWEST_BYTES_A_MS = 10;
const SHOWN_CHARS = 1000;
const OTHER_STORE = "It was written when this address had another store, so it has not been sent.";

const form = document.getElementById("composer");
const toEnd = () => scrollTo(0, document.body.scrollHeight);
const isAtEnd = () => innerHeight + scrollY >= document.body.scrollHeight - 40;
let wasAtEnd, height;
document.addEventListener("refreshing", () => ([wasAtEnd, height] = [isAtEnd(), document.body.scrollHeight]));
document.addEventListener("refreshed", () => wasAtEnd && height !== document.body.scrollHeight && toEnd());

// A browser's storage may be full, or forbidden. Says whether it worked.
function works(useStorage) {
  try {
    useStorage();
    return true;
  } catch (error) {
    console.warn(error);
    return false;
  }
}

if (form) {
  const box = form.elements.text;
  const conversation = form.elements.conversation.value;
  // One item for each message, so that two tabs cannot overwrite each other's.
  const prefix = `midwatch ${JSON.stringify([form.dataset.store, conversation])} `;
  const draft = `${prefix}draft`;
  const unkept = new Map(); // what only this page holds
  let isSending = false;
  let trouble = "";
  let drawn = "[[],\"\"]";

  function unsent() {
    const entries = new Map();
    works(() => {
      for (const [name, json] of Object.entries(localStorage)) {
        if (!name.startsWith("midwatch [") || !name.includes(`",${JSON.stringify(conversation)}] `)) continue;
        entries.set(name, { ...JSON.parse(json), ...(name.startsWith(prefix) || { refused: OTHER_STORE }) });
      }
    });
    return [...new Map([...entries, ...unkept])]
      .map(([name, entry]) => ({ name, ...entry }))
      .sort((a, b) => a.number - b.number);
  }

  function keep(name, entry) {
    if (works(() => localStorage.setItem(name, JSON.stringify(entry)))) unkept.delete(name);
    else unkept.set(name, entry);
  }

  function forget(name) {
    unkept.delete(name);
    works(() => localStorage.removeItem(name));
  }

  // Whatever becomes of the new draft, the old one must go: it may have been sent.
  function keepDraft() {
    works(() => {
      sessionStorage.removeItem(draft);
      sessionStorage.setItem(draft, box.value);
    });
  }

  function element(tag, className, ...children) {
    const made = Object.assign(document.createElement(tag), { className });
    made.append(...children);
    return made;
  }

  function bubble({ name, text, refused }, place, all) {
    const shown = text.length > SHOWN_CHARS ? `${text.slice(0, SHOWN_CHARS)}…` : text;
    const words = Object.assign(element("p", "text", shown), { dir: "auto" });
    const isLast = !all.slice(place + 1).some((each) => !each.refused);
    const keeper = unkept.size ? "Leave this page open, since this browser cannot keep the message." : "This browser keeps the message.";
    const state = element("span", `state ${refused ? "bad" : "doubt"}`, refused ? "✕ refused" : "? not stored yet");
    const meta = element("div", "meta ours", refused ?? (isLast && trouble ? `${trouble} ${keeper}` : ""), state);
    if (refused) {
      meta.append(Object.assign(element("button", "", "Edit"), {
        onclick() {
          box.value = [text, box.value].filter(Boolean).join("\n");
          forget(name);
          keepDraft();
          draw();
          box.focus();
        },
      }));
    }
    return element("li", "", element("div", "bubble ours", words), meta);
  }

  function draw() {
    const entries = unsent();
    if (drawn === (drawn = JSON.stringify([entries, trouble]))) return;
    const follows = isAtEnd();
    document.getElementById("unsent").replaceChildren(...entries.map(bubble));
    if (follows) toEnd();
  }

  async function post({ name, ...entry }) {
    const csrf = document.getElementById("log")?.dataset.csrf ?? "";
    const body = new URLSearchParams({ csrf, conversation, key: entry.key, text: entry.text });
    const response = await fetch(form.action, {
      method: "POST",
      body,
      headers: { Accept: "application/json" },
      signal: AbortSignal.timeout(WITHIN_MS + Math.round(String(body).length / SLOWEST_BYTES_A_MS)),
    });
    // A proxy does not answer in JSON. What it refuses for good must not hold up the rest.
    const answer = await response.json().catch(() => ({}));
    const error = (answer.error ?? `The server answers with error ${response.status}`).replace(/\.?$/, ".");
    if (answer.done) forget(name);
    else if ([400, 409, 413].includes(response.status)) keep(name, { ...entry, refused: error });
    else return error;
    document.dispatchEvent(new Event("refresh-wanted"));
    return "";
  }

  async function send() {
    if (isSending) return;
    isSending = true;
    for (let entry; (entry = unsent().find((each) => !each.refused)); draw()) {
      trouble = await post(entry).catch(() => "The gateway cannot be reached.");
      if (trouble) {
        draw();
        await new Promise((resolve) => setTimeout(resolve, AGAIN_MS));
      }
    }
    isSending = false;
    trouble = "";
  }

  draw();
  works(() => (box.value ||= sessionStorage.getItem(draft) ?? ""));
  box.addEventListener("input", keepDraft);
  box.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
    event.preventDefault();
    form.requestSubmit();
  });
  form.addEventListener("submit", (event) => {
    if (box.value.trim()) {
      const key = [...crypto.getRandomValues(new Uint32Array(4))].join("-");
      const number = Math.max(0, ...unsent().map((each) => each.number)) + 1;
      keep(prefix + key, { key, number, text: box.value });
    }
    event.preventDefault();
    box.value = "";
    keepDraft();
    draw();
    toEnd();
    send();
  });
  addEventListener("beforeunload", (event) => unkept.size && event.preventDefault());
  addEventListener("storage", () => (draw(), send()));
  send();
}
toEnd();
