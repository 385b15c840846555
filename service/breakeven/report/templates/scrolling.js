
// A table that is wider than the screen says so, and the keyboard can reach it.
function markCutTables() {
  for (const table of document.querySelectorAll(".wide")) {
    table.tabIndex = table.classList.toggle("cut", table.scrollWidth > table.clientWidth + 1) ? 0 : -1;
  }
}
addEventListener("resize", markCutTables);
markCutTables();
