// The theme, two shortcuts and live updates. The pages work without any of it.
"use strict";

const REFRESH_MILLISECONDS = 1000;
const root = document.documentElement;

// This runs before the page is drawn, so that it never shows in the wrong theme.
if (localStorage.theme) root.dataset.theme = localStorage.theme;

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  // Choosing the system's theme goes back to following it.
  if (root.dataset.theme === system) localStorage.removeItem("theme");
  else localStorage.theme = root.dataset.theme;
}

function onKey(event) {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && event.target.form?.matches(".editor")) {
    event.preventDefault();
    event.target.form.querySelector(".primary").click();
  } else if (event.key === "/" && !event.target.matches("input, textarea, select")) {
    const field = document.querySelector("[data-shortcut]");
    if (field) event.preventDefault();
    field?.focus();
  }
}

// Replaces each part marked data-live with its like in a fresh copy of the page.
async function refresh(toggle) {
  const isPaused = toggle?.ariaPressed === "false";
  let status = isPaused ? "Paused" : "Live";
  if (!isPaused && !document.hidden) {
    try {
      const page = new DOMParser().parseFromString(await (await fetch(location.href)).text(), "text/html");
      const fresh = page.querySelectorAll("[data-live]");
      document.querySelectorAll("[data-live]").forEach((part, index) => {
        const isInUse = part.contains(document.activeElement) || getSelection().containsNode(part, true) && !getSelection().isCollapsed;
        if (fresh[index] && !isInUse && part.innerHTML !== fresh[index].innerHTML) part.replaceWith(fresh[index]);
      });
      if (!fresh.length) status = "Not updating";
    } catch {
      status = "No answer from the server";
    }
  }
  if (toggle?.ariaPressed === "true") showStatus(toggle, status);
  setTimeout(refresh, REFRESH_MILLISECONDS, toggle);
}

function showStatus(toggle, status) {
  toggle.dataset.status = toggle.lastElementChild.textContent = status;
}

addEventListener("keydown", onKey);
addEventListener("DOMContentLoaded", () => {
  const theme = document.getElementById("theme");
  theme.hidden = false;
  theme.addEventListener("click", switchTheme);

  const editor = document.querySelector(".editor");
  if (editor) {
    editor.elements.sql.selectionStart = editor.elements.sql.value.length;
    editor.addEventListener("submit", () => (editor.ariaBusy = "true"));
    editor.addEventListener("input", () => (editor.ariaBusy = "false"));
    addEventListener("pageshow", () => (editor.ariaBusy = "false"));
  }

  const toggle = document.getElementById("live");
  if (toggle) {
    toggle.hidden = false;
    showStatus(toggle, "Live");
    toggle.addEventListener("click", () => {
      toggle.ariaPressed = String(toggle.ariaPressed === "false");
      showStatus(toggle, toggle.ariaPressed === "true" ? "Live" : "Paused");
    });
  }
  if (document.querySelector("[data-live]")) setTimeout(refresh, REFRESH_MILLISECONDS, toggle);
});
