// The review page. Text from the corpus only ever becomes text nodes.

const byId = id => document.getElementById(id);
const filters = byId("filters"), changing = byId("changing");
const PAST = {accept: "accepted", reject: "rejected", skip: "skipped"};

let extraction = new URLSearchParams(location.search).get("extraction") ?? "";
let view, current, start = 0;
let work = Promise.resolve(), waiting = 0;
const undoable = [];

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), className && {className});
  made.append(...children);
  return made;
}

// Actions run one after another, so that no key is lost and each meets the fact that the one before it left.
function act(action) {
  document.body.ariaBusy = ++waiting > 0;
  work = work.then(action).then(() => "", error => error.message).then(message => {
    Object.assign(byId("error"), {textContent: message, hidden: !message});
    document.body.ariaBusy = --waiting > 0;
  });
}

async function call(path, fields) {
  const typed = Object.fromEntries(new FormData(filters));
  const chosen = {...typed, lowest: Number(typed.lowest || 0), highest: Number(typed.highest || 1)};
  const body = JSON.stringify({extraction, filters: chosen, start, ...fields});
  const response = await fetch(path, {method: "POST", body}).catch(() => {
    throw new Error("That was not saved, since the server has stopped. Run `dsre review` again.");
  });
  if (!response.ok) throw new Error(response.status === 400 ? (await response.json()).error : await response.text());
  return response.json();
}

async function load(fields = {}) {
  const isFirst = !view;
  view = await call("api/view", fields);
  extraction = view.extraction;
  for (const form of isFirst ? [filters, changing] : []) {
    form.relation.append(...view.relations.map(name => new Option(name, name)));
  }
  byId("counts").textContent = Object.entries(view.counts).map(([verdict, count]) => `${count} ${PAST[verdict]}`).join(" · ");
  byId("file").textContent = view.file;
  showPrecision();
  showNext();
  show(view.facts[0]);
}

function statement(fact) {
  const name = side => element("bdi", side, fact[`${side}_name`]);
  return [name("head"), " · ", element("bdi", "", fact.relation), " · ", name("tail")];
}

function show(fact, passages) {
  current = fact;
  byId("fact").hidden = !fact;
  byId("empty").hidden = Boolean(fact);
  changing.hidden = true;
  for (const verdict in PAST) byId(verdict).disabled = !fact;
  byId("undo").disabled = !undoable.length;
  if (!fact) return;
  const types = fact.head_type && fact.tail_type && `${fact.head_type} to ${fact.tail_type}`;
  const notes = [`Confidence ${fact.confidence.toFixed(2)}`, types, fact.in_kb && "in the KB", PAST[fact.verdict]];
  byId("statement").replaceChildren(...statement(fact));
  byId("about").textContent = notes.filter(Boolean).join(" · ");
  byId("passage").ariaPressed = Boolean(passages);
  byId("evidence").replaceChildren(...fact.evidence.map((sentence, at) => {
    const pieces = sentence.pieces.map(([text, side]) => side ? element("mark", side, text) : text);
    const [before, after] = (passages?.[at] ?? ["", ""]).map(text => element("span", "around", text));
    const source = [sentence.document, passages && !passages[at] && "the corpus no longer has this passage"];
    const quote = element("blockquote", "", before, ...pieces, after, " ", element("small", "", source.filter(Boolean).join(": ")));
    return Object.assign(quote, {dir: "auto"});
  }));
}

function showNext() {
  byId("matching").textContent = `of ${view.matching.toLocaleString("en")}`;
  byId("earlier").disabled = !start;
  byId("later").disabled = start + view.facts.length >= view.matching;
  byId("next").replaceChildren(...view.facts.map(fact => {
    const note = element("small", "", ` ${fact.confidence.toFixed(2)} ${PAST[fact.verdict] ?? ""}`);
    const button = element("button", "", ...statement(fact), note);
    button.onclick = () => act(() => { show(fact); scrollTo(0, 0); });
    return element("li", "", button);
  }));
}

function showPrecision() {
  const percent = share => Math.round(100 * share);
  const cell = ({facts, judged, precision, low, high}) => element(
    "td", "", judged ? `${percent(precision)}% (${percent(low)}–${percent(high)})` : "–",
    element("small", "", `${judged} of ${facts.toLocaleString("en")}`),
  );
  const header = element("tr", "", ...["Confidence", ...view.thresholds.map(each => `≥ ${each}`)].map(text => element("th", "", text)));
  const rows = view.precision.map(({relation, cells}) => element("tr", "", element("th", "", relation ?? "All relations"), ...cells.map(cell)));
  byId("precision").replaceChildren(header, ...rows);
}

async function judge(verdicts) {
  const {row} = current, listed = view.facts.findIndex(fact => fact.row === row);
  await load({row, verdicts});
  undoable.push({row, verdicts: view.undo});
  // In a list that keeps a fact after its verdict, go on to the one below it.
  const kept = view.facts.findIndex(fact => fact.row === row);
  show(view.facts[kept >= 0 ? kept + 1 : filters.show.value === "open" ? 0 : listed] ?? view.facts[0]);
}

const turn = step => async () => { start = Math.max(start + step * view.page, 0); await load(); };
const actions = {
  ...Object.fromEntries(Object.keys(PAST).map(verdict => [verdict, () => current && judge({[current.relation]: verdict})])),
  async undo() {
    if (!undoable.length) return;
    await load(undoable.at(-1));
    undoable.pop();
    show(view.fact);
  },
  async passage() {
    if (current) show(current, byId("passage").ariaPressed === "true" ? undefined : await call("api/passages", {row: current.row}));
  },
  change() {
    if (!current) return;
    changing.hidden = false;
    changing.relation.value = current.relation;
    changing.relation.focus();
  },
  earlier: turn(-1),
  later: turn(1),
};
for (const [id, action] of Object.entries(actions)) byId(id).onclick = () => act(action);

changing.onsubmit = event => {
  event.preventDefault();
  const right = changing.relation.value;
  document.activeElement.blur();
  act(() => judge({[current.relation]: "reject", [right]: "accept"}));
};
changing.relation.onkeydown = event => {
  if (event.key === "Enter") { event.preventDefault(); changing.requestSubmit(); }
};
filters.oninput = () => act(() => { start = 0; return load(); });
filters.onchange = event => event.target.matches("select") && event.target.blur();
filters.onsubmit = event => event.preventDefault();

addEventListener("keydown", event => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  if (event.target.matches("input, select")) {
    if (event.key === "Escape" || event.key === "Enter") { event.preventDefault(); event.target.blur(); changing.hidden = true; }
  } else if (event.key === "/") {
    event.preventDefault();
    byId("finding").open = true;
    filters.search.focus();
  } else {
    const button = [...document.querySelectorAll("[data-key]")].find(each => each.dataset.key === event.key.toLowerCase());
    if (button) { event.preventDefault(); act(actions[button.id]); }
  }
});

act(() => load());
