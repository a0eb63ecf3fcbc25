// The least WCAG contrast among these elements' text, each against the backgrounds behind it.
(elements) => {
  const canvas = document.createElement("canvas").getContext("2d");
  const painted = (colours) => {
    for (const colour of ["white", ...colours]) {
      canvas.fillStyle = colour;
      canvas.fillRect(0, 0, 1, 1);
    }
    const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map((value) =>
      value <= 10 ? value / 255 / 12.92 : ((value / 255 + 0.055) / 1.055) ** 2.4,
    );
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  };
  const ratios = elements.map((element) => {
    const behind = [];
    for (let above = element; above; above = above.parentElement) {
      behind.unshift(getComputedStyle(above).backgroundColor);
    }
    const ratio = painted([...behind, getComputedStyle(element).color]) / painted(behind);
    return Math.max(ratio, 1 / ratio);
  });
  return ratios.length ? Math.min(...ratios) : 0;
}
