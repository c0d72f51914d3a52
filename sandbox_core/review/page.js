// The page is whole without this script, which only adds the filter.
const filter = document.getElementById("filter");
const rows = [...document.querySelectorAll("[data-key]")];
const keys = rows.map((row) => row.dataset.key.toLowerCase());

document.getElementById("search").hidden = false;
filter.addEventListener("input", () => {
  const sought = filter.value.trim().toLowerCase();
  rows.forEach((row, number) => (row.hidden = !keys[number].includes(sought)));
  for (const section of document.querySelectorAll("section")) {
    section.hidden = sought !== "" && !section.querySelector("[data-key]:not([hidden])");
  }
  const count = rows.filter((row) => !row.hidden).length;
  document.getElementById("found").textContent = sought ? `${count} of ${rows.length} rows` : "";
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== filter) {
    event.preventDefault();
    filter.focus();
  }
});
