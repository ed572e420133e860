// Keeps a page current: fetches it again, and replaces the parts that the server now draws differently.
// Every page works without this.
const main = document.querySelector("main");
const parts = (page) => [...page.querySelectorAll("[data-live]")];
// Each drawing of a form has a key of its own, which is no reason to replace it.
const looks = (part) => part.innerHTML.replaceAll(/name="key" value="\w+"/g, "");
const drawn = new Map(parts(document).map((part) => [part.id, looks(part)]));
const spoken = () => [...main.querySelectorAll("[data-announce]")].map((one) => one.textContent).join(". ");
const FOCUSABLE = "a[href], button, summary, [tabindex]";
let timer;

function isInUse(part) {
  const selection = getSelection();
  return part.querySelector("details[open] form, form .refusal") || (!selection.isCollapsed && selection.containsNode(part, true));
}

function replace(part, fresh) {
  const summaries = (selector) => [...part.querySelectorAll(`${selector} > summary`)];
  const wording = (summary) => summary.textContent.replace(/\d+/g, "");
  const open = new Set(summaries("details[open]").map(wording));
  const focused = [...part.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement);
  part.innerHTML = fresh.innerHTML;
  for (const summary of summaries("details")) summary.parentElement.open = open.has(wording(summary));
  part.querySelectorAll(FOCUSABLE)[focused]?.focus({ preventScroll: true });
  drawn.set(part.id, looks(fresh));
}

async function refresh() {
  try {
    const answer = await fetch(location.href, { signal: AbortSignal.timeout(20000) });
    if (!answer.ok) throw new Error(answer.statusText);
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    const before = spoken();
    for (const fresh of parts(page)) {
      const part = document.getElementById(fresh.id);
      if (part && drawn.get(fresh.id) !== looks(fresh) && !isInUse(part)) {
        part.className = fresh.className;
        replace(part, fresh);
      }
    }
    if (spoken() !== before) document.getElementById("announcer").textContent = spoken();
    document.title = page.title;
    main.dataset.refresh = page.querySelector("main").dataset.refresh;
    document.getElementById("offline").hidden = true;
  } catch {
    document.getElementById("offline").hidden = false;
  }
  schedule(Number(main.dataset.refresh));
}

function schedule(seconds) {
  clearTimeout(timer);
  if (Number(main.dataset.refresh) && !document.hidden) timer = setTimeout(refresh, seconds * 1000);
}

// A refused form is answered with its page, but under the form's address.
if (main.dataset.address) history.replaceState(null, "", main.dataset.address);

document.addEventListener("visibilitychange", () => schedule(0));
schedule(Number(main.dataset.refresh));

// A filter's address holds only what was chosen.
document.querySelector("form.filters")?.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});
