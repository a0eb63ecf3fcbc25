// Lights up a code's words in the note. The listeners outlive each rerun, and so are added once.
if (!window.pointsAtEvidence) {
  window.pointsAtEvidence = true;
  const span = (written) => written.split(" ").map(Number);
  const light = (holder, pointer) => {
    const [start, end] = span(pointer.dataset.evidence);
    const marks = [...document.querySelectorAll("mark[data-span]")].filter((mark) => {
      const [from, to] = span(mark.dataset.span);
      return from < end && start < to;
    });
    document.querySelectorAll("[data-lit]").forEach((lit) => lit.removeAttribute("data-lit"));
    [holder, ...marks].forEach((one) => one.setAttribute("data-lit", ""));
    return marks[0];
  };
  const point = (event) => {
    const holder = event.target.closest?.("tr, [class*='st-key-code_']");
    const pointer = holder?.querySelector("[data-evidence]");
    const mark = pointer && light(holder, pointer);
    if (!mark) return;
    // Only a tap on the code itself may move the page, or a button would slide from under it.
    const words = mark.closest(".words");
    const asked = event.type === "click" && !event.target.closest("button");
    const top = mark.offsetTop - words.clientHeight / 3;
    words.scrollTo({ top, behavior: asked ? "instant" : "auto" });
    if (asked) mark.scrollIntoView({ block: "nearest" });
  };
  for (const type of ["mouseover", "focusin", "click"]) document.addEventListener(type, point);
}
