// A live page fetches itself again, and takes over the parts marked data-swap.
// The server renders everything, so this never builds markup from a job's text.
"use strict";

const pause = 1000;

function toEnd(part) {
  if ("follow" in part.dataset) part.scrollTop = part.scrollHeight;
}

function swap(part, fresh) {
  if (!fresh || part.innerHTML === fresh.innerHTML) return;
  const selection = getSelection();
  if (!selection.isCollapsed && part.contains(selection.anchorNode)) return "later";

  const atEnd = part.scrollHeight - part.scrollTop - part.clientHeight < 24;
  const focused = part.contains(document.activeElement) && document.activeElement.getAttribute("href");
  part.replaceChildren(...fresh.childNodes);
  if (atEnd) toEnd(part);
  if (focused) part.querySelector(`a[href="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}

async function refresh() {
  const response = await fetch(location.href);
  // The session has ended, and the sign-in page should show.
  if (response.redirected) location.reload();
  if (!response.ok) return true;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  document.title = page.title;
  const results = [...document.querySelectorAll("[data-swap]")].map((part) => swap(part, page.getElementById(part.id)));
  return "live" in page.body.dataset || results.includes("later");
}

async function stayLive() {
  for (let live = true; live; ) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    // A cell that is restarting answers again soon.
    if (!document.hidden) live = await refresh().catch(() => true);
  }
}

document.querySelectorAll("[data-follow]").forEach(toEnd);
if ("live" in document.body.dataset) stayLive();
