"use strict";
// Downloads are made from what the page shows, so that it holds each figure and table once.
const DPI = 300;

function svgOf(figure) {
  return new XMLSerializer().serializeToString(figure.querySelector(".entire svg"));
}

async function pngOf(figure) {
  const image = new Image(), canvas = document.createElement("canvas");
  const points = figure.querySelector(".entire svg").viewBox.baseVal;
  image.src = "data:image/svg+xml," + encodeURIComponent(svgOf(figure));
  await image.decode();
  canvas.width = Math.round((points.width * DPI) / 72);
  canvas.height = Math.round((points.height * DPI) / 72);
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  return withResolution(await (await new Promise((done) => canvas.toBlob(done))).arrayBuffer());
}

// A canvas states no resolution, or that of a screen. A journal reads it from the pHYs chunk.
function withResolution(png) {
  const chunk = new DataView(new ArrayBuffer(21)), source = new DataView(png), PHYS = 0x70485973;
  [9, PHYS, Math.round(DPI / 0.0254), Math.round(DPI / 0.0254)].forEach((n, i) => chunk.setUint32(4 * i, n));
  chunk.setUint8(16, 1);
  let crc = ~0;
  for (const byte of new Uint8Array(chunk.buffer, 4, 13)) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  }
  chunk.setUint32(17, ~crc);
  const parts = [png.slice(0, 33), chunk];
  for (let start = 33, end; start < png.byteLength; start = end) {
    end = start + 12 + source.getUint32(start);
    if (source.getUint32(start + 4) !== PHYS) parts.push(png.slice(start, end));
  }
  return new Blob(parts);
}

function csvOf(holder) {
  const rows = [...holder.querySelector("table").rows].map((row) => [...row.cells]);
  const field = ({ textContent: text }) => {
    const isFormula = /^\s*[=+\-@]/.test(text) && !/^[+-]\d*\.?\d+$/.test(text);
    return `"${isFormula ? "'" : ""}${text.replaceAll('"', '""')}"`;
  };
  return "\ufeff" + rows.map((cells) => cells.map(field).join(",") + "\r\n").join("");
}

function textOf(holder) {
  return [...holder.querySelectorAll("p, h3, li")].map((each) => each.textContent).join("\n\n") + "\n";
}

const FORMATS = {
  SVG: [svgOf, "svg", "image/svg+xml"],
  PNG: [pngOf, "png", "image/png"],
  CSV: [csvOf, "csv", "text/csv"],
  Text: [textOf, "txt", "text/plain"],
};

for (const button of document.querySelectorAll(".downloads button")) {
  button.parentNode.hidden = false;
  button.onclick = async () => {
    const holder = button.closest("[data-name]"), [make, ending, type] = FORMATS[button.value];
    const href = URL.createObjectURL(new Blob([await make(holder)], { type }));
    Object.assign(document.createElement("a"), { href, download: `${holder.dataset.name}.${ending}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
  };
}

// In a notebook's frame, following a link would load the notebook's own address.
for (const link of document.querySelectorAll("nav a")) {
  link.onclick = (event) => {
    if (location.href !== "about:srcdoc") return;
    event.preventDefault();
    document.getElementById(link.getAttribute("href").slice(1)).scrollIntoView();
  };
}

const folds = [...document.querySelectorAll("details")], unfold = document.getElementById("unfold");
unfold.hidden = !folds.length;
unfold.onclick = () => {
  const open = unfold.textContent === "Unfold all";
  folds.forEach((fold) => (fold.open = open));
  unfold.textContent = open ? "Fold all" : "Unfold all";
};
addEventListener("beforeprint", () => {
  const closed = folds.filter((fold) => !fold.open);
  closed.forEach((fold) => (fold.open = true));
  addEventListener("afterprint", () => closed.forEach((fold) => (fold.open = false)), { once: true });
});
