// Streamlit sends a text box only when it loses focus, which the browser's Back button skips, or at
// Ctrl+Enter, which a phone lacks. So press that after each pause in the typing.
if (!window.sendsTyping) {
  window.sendsTyping = true;
  let pause;
  document.addEventListener("input", ({ target }) => {
    if (!target.matches("textarea")) return;
    const keys = { key: "Enter", ctrlKey: true, bubbles: true };
    clearTimeout(pause);
    pause = setTimeout(() => target.dispatchEvent(new KeyboardEvent("keydown", keys)), 700);
  });
}
