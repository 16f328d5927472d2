// Marks each table that is wider than its container, and gives the cells of prose tables their column's heading.
document.addEventListener("DOMContentLoaded", () => {
  for (const table of document.querySelectorAll("article table")) {
    if (table.closest(".sheet.prose")) {
      const headings = [...table.tHead.rows[0].cells].map((cell) => cell.textContent);
      for (const cell of table.querySelectorAll("td")) cell.dataset.heading = headings[cell.cellIndex];
    }
    const container = table.parentElement;
    const hint = Object.assign(document.createElement("p"), {
      className: "scroll-hint",
      textContent: "Scroll the table for more columns \u2192",
      hidden: true,
    });
    container.before(hint);
    container.classList.add("table-scroller");
    const updateHint = () => (hint.hidden = container.scrollWidth <= container.clientWidth + 1);
    window.addEventListener("resize", updateHint);
    new ResizeObserver(updateHint).observe(table); // at load, when math is typeset, and when a hidden cell opens
  }
});
