
// A column's name may wrap between its words, as in loan_amount or LoanAmount. A date or an option stays whole.
const WHOLE = /(\d{4}-\d\d-\d\d|--[a-z][a-z-]*)/;
const BETWEEN_WORDS = /(?<=[_/])|(?<=[a-z]{2})(?=[A-Z][a-z])/;

function withLineBreaks(part, index) {
  if (index % 2) return Object.assign(document.createElement("span"), { className: "whole", textContent: part });
  return part.split(BETWEEN_WORDS).flatMap((word, position) => (position ? [document.createElement("wbr"), word] : word));
}

for (const element of document.body.querySelectorAll(":not(script, option, svg *)")) {
  for (const node of [...element.childNodes].filter((child) => child instanceof Text)) {
    const parts = node.data.split(WHOLE).flatMap(withLineBreaks);
    if (parts.length > 1) node.replaceWith(...parts);
  }
}

// A table that is wider than the screen says so, and the keyboard can reach it.
function markCutTables() {
  for (const table of document.querySelectorAll(".wide")) {
    table.tabIndex = table.classList.toggle("cut", table.scrollWidth > table.clientWidth + 1) ? 0 : -1;
  }
}
addEventListener("resize", markCutTables);
markCutTables();
