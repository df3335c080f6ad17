// The browser keeps each message, with a key of its own, until the gateway says that it is stored.
// Sending it again with that key is harmless, so reloads and restarts neither lose nor repeat one.

const AGAIN_MS = 1000;
const WITHIN_MS = 10000;

const form = document.getElementById("composer");
const toEnd = () => scrollTo(0, document.body.scrollHeight);
const isAtEnd = () => innerHeight + scrollY >= document.body.scrollHeight - 40;
let wasAtEnd, height;
document.addEventListener("refreshing", () => ([wasAtEnd, height] = [isAtEnd(), document.body.scrollHeight]));
document.addEventListener("refreshed", () => wasAtEnd && height !== document.body.scrollHeight && toEnd());

if (form) {
  const box = form.elements.text;
  const conversation = form.elements.conversation.value;
  // One item for each message, so that two tabs cannot overwrite each other's.
  const prefix = `midwatch ${JSON.stringify([form.dataset.store, conversation])} `;
  const draft = `${prefix}draft`;
  const unsent = () =>
    Object.keys(localStorage)
      .filter((name) => name.startsWith(prefix))
      .map((name) => ({ name, ...JSON.parse(localStorage.getItem(name)) }))
      .sort((a, b) => a.number - b.number);
  let isSending = false;
  let trouble = "";
  let drawn = "[[],\"\"]";

  function element(tag, className, ...children) {
    const made = Object.assign(document.createElement(tag), { className });
    made.append(...children);
    return made;
  }

  function bubble({ name, text, refused }, place, all) {
    const words = Object.assign(element("p", "text", text), { dir: "auto" });
    const state = element("span", `state ${refused ? "bad" : "doubt"}`, refused ? "✕ refused" : "? not stored yet");
    const meta = element("div", "meta ours", refused ?? (place === all.length - 1 ? trouble : ""), state);
    if (refused) {
      meta.append(Object.assign(element("button", "", "Edit"), {
        onclick() {
          box.value = [text, box.value].filter(Boolean).join("\n");
          localStorage.removeItem(name);
          box.dispatchEvent(new Event("input"));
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
    document.getElementById("unsent").replaceChildren(...entries.map(bubble));
  }

  async function post({ name, ...entry }) {
    const csrf = document.getElementById("log")?.dataset.csrf ?? "";
    const response = await fetch(form.action, {
      method: "POST",
      body: new URLSearchParams({ csrf, conversation, key: entry.key, text: entry.text }),
      headers: { Accept: "application/json" },
      signal: AbortSignal.timeout(WITHIN_MS),
    });
    const answer = await response.json();
    if (answer.done) localStorage.removeItem(name);
    else if ([400, 409, 413].includes(response.status)) {
      localStorage.setItem(name, JSON.stringify({ ...entry, refused: answer.error }));
    } else return answer.error;
    document.dispatchEvent(new Event("refresh-wanted"));
    return "";
  }

  async function send() {
    if (isSending) return;
    isSending = true;
    for (let entry; (entry = unsent().find((each) => !each.refused)); draw()) {
      trouble = await post(entry).catch(() => "The gateway cannot be reached. This browser keeps the message.");
      if (trouble) {
        draw();
        await new Promise((resolve) => setTimeout(resolve, AGAIN_MS));
      }
    }
    isSending = false;
  }

  // Where the browser allows no storage this throws, and the form is posted as it is.
  draw();
  box.value ||= sessionStorage.getItem(draft) ?? "";
  box.addEventListener("input", () => sessionStorage.setItem(draft, box.value));
  box.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
    event.preventDefault();
    form.requestSubmit();
  });
  form.addEventListener("submit", (event) => {
    if (box.value.trim()) {
      const key = [...crypto.getRandomValues(new Uint32Array(4))].join("-");
      const number = Math.max(0, ...unsent().map((each) => each.number)) + 1;
      localStorage.setItem(prefix + key, JSON.stringify({ key, number, text: box.value }));
    }
    event.preventDefault();
    box.value = "";
    sessionStorage.removeItem(draft);
    draw();
    toEnd();
    send();
  });
  addEventListener("storage", () => (draw(), send()));
  send();
}
toEnd();
