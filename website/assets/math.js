// Typeset the formulas that pymdownx.arithmatex has wrapped in \( \) or \[ \].
for (const element of document.querySelectorAll(".arithmatex")) {
  katex.render(element.textContent.trim().slice(2, -2), element, { displayMode: element.tagName === "DIV" });
}
