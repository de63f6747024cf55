"use strict";

function prepare(root) {
  for (const box of root.querySelectorAll("[data-zone]")) box.value ||= Intl.DateTimeFormat().resolvedOptions().timeZone;
  for (const row of root.querySelectorAll("[data-progress]")) follow(row);
  for (const frame of root.querySelectorAll("iframe")) frame.addEventListener("load", () => fit(frame));
}

// A plot's page is shown whole, without its heading.
function fit(frame) {
  const { body } = frame.contentDocument;
  body.style.padding = "0";
  for (const part of body.querySelectorAll("header, footer")) part.hidden = true;
  new ResizeObserver(() => (frame.style.height = `${body.offsetHeight + 40}px`)).observe(body);
}

// Show a job's progress, then replace its panel alone, so that nothing typed elsewhere is lost.
async function follow(row) {
  const [bar, words, panel] = [row.querySelector("progress"), row.querySelector("span"), row.closest(".panel")];
  try {
    for (let job; (job = await (await fetch(row.dataset.progress)).json()).running; ) {
      words.textContent = job.total ? `${job.label}: ${job.done} of ${job.total}` : job.label;
      if (job.total > 1) Object.assign(bar, { max: job.total, value: job.done });
      else bar.removeAttribute("value");
      await new Promise((resolve) => setTimeout(resolve, 200));
    }
    const page = new DOMParser().parseFromString(await (await fetch(location.pathname)).text(), "text/html");
    const hadFocus = panel.contains(document.activeElement);
    panel.replaceChildren(...page.getElementById(panel.id).children);
    prepare(panel);
    if (hadFocus) panel.focus({ preventScroll: true });
  } catch {
    words.textContent = "aqcal has stopped. Start it again in the terminal.";
  }
}

addEventListener("change", ({ target }) => target.type === "file" && target.form.submit());
for (const name of ["dragover", "dragleave", "drop"]) {
  addEventListener(name, (event) => {
    event.preventDefault(); // a file dropped beside its place must not replace the page
    const form = event.target.closest?.(".panel")?.querySelector(".drop");
    form?.classList.toggle("over", name === "dragover");
    if (form && name === "drop") {
      form.elements.files.files = event.dataTransfer.files;
      form.submit();
    }
  });
}
prepare(document);
