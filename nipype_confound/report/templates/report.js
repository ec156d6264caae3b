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

// A cell of figures, such as "0.62 [0.55, 0.70] p = 0.01", "12 (25%)", "17.0 (8.0)" or "3 of 40".
const NUMBER = String.raw`(?:[+\-\u2212]?(?:0|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*)(?:\.\d+)?(?:e[+-]?\d+)?%?|n/a|nan)`;
const FIGURES = new RegExp(
  String.raw`^(?<value>${NUMBER})?(?: of (?<of>${NUMBER}))?(?: \((?<aside>${NUMBER})\))?` +
    String.raw`(?: ?\[(?<low>${NUMBER}), (?<high>${NUMBER})\])?(?: ?\(?p (?:= )?(?<p>(?:< )?${NUMBER})\)?)?$`,
);

// A spreadsheet would run text that begins like a formula.
function textField(text) {
  const isFormula = /^\s*[=+\-@]/.test(text) && !/^[+-]\d*\.?\d+$/.test(text);
  return `"${isFormula ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

// A column of figures becomes a column for each number in its cells, with any % in the heading.
function columnsOf(heading, texts) {
  const cells = texts.map((text) => FIGURES.exec(text)?.groups ?? { text });
  const filled = texts.filter(Boolean).length;
  if (2 * cells.filter((cell) => cell.text).length > filled || !filled) return [[heading, ...texts].map(textField)];
  const endings = { value: "", of: " of", aside: " SD", low: " low", high: " high", p: " p" };
  return Object.entries(endings).flatMap(([part, ending]) => {
    const numbers = cells.map((cell) => (/\d/.test(cell[part] ?? "") ? cell[part] : ""));
    const words = cells.map((cell) => (part === "value" && cell.text ? textField(cell.text) : ""));
    if (part === "value" ? !cells.some((cell) => cell.value || cell.text) : !numbers.some(Boolean)) return [];
    const inPercent = numbers.some(Boolean) && numbers.every((number) => !number || number.endsWith("%"));
    const name = heading + (inPercent ? `${part === "aside" ? "" : ending} (%)` : ending);
    const plain = (number) => number.replace(inPercent ? /[,% ]/g : /[, ]/g, "").replace("\u2212", "-");
    return [[textField(name), ...numbers.map((number, row) => words[row] || plain(number))]];
  });
}

// The first column names the rows, so it is text whatever it looks like.
function csvOf(holder) {
  const [header, ...rows] = [...holder.querySelector("table").rows].map((row) => [...row.cells].map((cell) => cell.textContent));
  const columns = header.flatMap((heading, place) => {
    const texts = rows.map((row) => row[place]);
    return place ? columnsOf(heading, texts) : [[heading, ...texts].map(textField)];
  });
  return "\ufeff" + columns[0].map((_, row) => columns.map((column) => column[row]).join(",") + "\r\n").join("");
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
  // A heading is not kept with a flex box, so on paper the terms follow their block by standing after it.
  const terms = [...document.querySelectorAll(".block > .terms")];
  terms.forEach((each) => each.parentNode.after(each));
  // Firefox keeps nothing with what follows it, so a copy of each heading goes inside its first block.
  const copies = [...document.querySelectorAll("h2:not(.unseen), summary")].reverse().map((heading) => {
    let block = heading.nextElementSibling;
    while (block.querySelector("details")) block = block.querySelector("details > .block");
    block.prepend(Object.assign(heading.cloneNode(true), { className: "copy" }));
    heading.classList.add("copied");
    return block.firstChild;
  });
  const restore = () => {
    copies.forEach((copy) => copy.remove());
    document.querySelectorAll(".copied").forEach((heading) => heading.classList.remove("copied"));
    closed.forEach((fold) => (fold.open = false));
    terms.forEach((each) => each.previousElementSibling.prepend(each));
  };
  addEventListener("afterprint", restore, { once: true });
});
