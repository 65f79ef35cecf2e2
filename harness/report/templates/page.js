"use strict";

// Mirrors `select_system` and `describe_selection` in selection.py, which rank and test the systems.
function describeSelection(form) {
  const candidates = JSON.parse(form.dataset.candidates);
  const isWithinLimit = (value, input) =>
    input.value === "" || (value !== null && value <= input.valueAsNumber);
  const eligible = candidates.filter(
    (candidate) =>
      isWithinLimit(candidate.delay_ms, form.elements.max_delay_ms) &&
      isWithinLimit(candidate.rtf, form.elements.max_rtf),
  );
  if (eligible.length === 0) return form.dataset.noCandidate;
  const best = eligible[0];
  const tied = best.tied_indices.map((index) => candidates[index]).filter((c) => eligible.includes(c));
  if (tied.length > 0) {
    return `${best.best_text} ${form.dataset.tiedPrefix} ${tied.map((c) => c.tied_text).join("; ")}.`;
  }
  return eligible.length > 1 ? `${best.best_text} ${form.dataset.noTie}` : best.best_text;
}

for (const form of document.querySelectorAll("form.selector")) {
  const updateOutput = () => {
    form.querySelector("output").textContent = describeSelection(form);
  };
  form.querySelector("fieldset").hidden = false;
  form.addEventListener("input", updateOutput);
  form.addEventListener("submit", (event) => event.preventDefault());
  window.addEventListener("pageshow", updateOutput); // a browser restores the fields on Back
}

function showSection(id) {
  const section = document.getElementById(id);
  if (!section) return;
  section.open = true;
  section.scrollIntoView();
}

const contents = document.querySelector("nav details");
for (const link of contents.querySelectorAll("a")) {
  link.addEventListener("click", () => {
    contents.open = false;
    showSection(link.hash.slice(1));
  });
}
showSection(location.hash.slice(1));

// A page that was copied without its audio directory shows no players.
for (const player of document.querySelectorAll("audio")) {
  if (player.error) player.remove();
  player.addEventListener("error", () => player.remove());
}

// MLflow previews the page from a blob URL, where relative links do not resolve.
if (location.protocol === "blob:") {
  for (const element of document.querySelectorAll(".files, audio")) element.remove();
}
