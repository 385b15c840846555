
// A table that is wider than the screen says so, and the keyboard can reach it.
const widths = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    const cut = target.scrollWidth > target.clientWidth + 1;
    target.classList.toggle("cut", cut);
    target.tabIndex = cut ? 0 : -1;
  }
});
document.querySelectorAll(".wide").forEach((table) => widths.observe(table));
