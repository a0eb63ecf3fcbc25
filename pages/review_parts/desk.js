// Runs when the visit, the line being replaced, or the need to save has changed.
(now) => {
  const before = window.desk;
  window.desk = now;
  window.onbeforeunload = now && !now.saved ? (event) => event.preventDefault() : null;
  if (!now) return;
  const soon = (selector, act, tries = 20) =>
    setTimeout(() => {
      const found = document.querySelector(selector);
      if (found) act(found);
      else if (tries) soon(selector, act, tries - 1);
    }, 50);
  if (now.place !== before?.place) {
    const block = innerWidth < 900 ? "start" : "nearest";
    document.querySelectorAll("[data-lit]").forEach((lit) => lit.removeAttribute("data-lit"));
    soon(".st-key-visit", (top) => top.scrollIntoView({ block }));
    soon(".words", (words) => {
      const coded = words.querySelector("mark:has(.chip)");
      words.scrollTo({ top: (coded?.offsetTop ?? 0) - 90, behavior: "instant" });
    });
  }
  if (now.line !== null && now.line !== before?.line && matchMedia("(pointer: fine)").matches) {
    soon(`.st-key-code_${now.line} input`, (box) => box.focus());
  }
}
