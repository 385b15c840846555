"use strict";
// Looks up what Python computed. The only arithmetic here is a matrix times its costs.
const tables = JSON.parse(document.getElementById("tables").textContent);
const form = document.querySelector("#explorer form");
const controls = form.elements;
const outcome = document.getElementById("outcome");
const POLICY = "This is the policy as it stands.";

const digits = (value, count) => value.toLocaleString("en-US", { maximumSignificantDigits: count });
const sum = (values) => values.reduce((total, value) => total + value, 0);
const percent = (value) => `${digits(100 * value, 4)}%`;
const share = (part, whole) => (whole ? `${digits((100 * part) / whole, 3)}%` : "\u2013");

function write(id, text) {
  document.getElementById(id).textContent = text;
}

function nearest(values, target) {
  return values.reduce((best, value, at) => (Math.abs(value - target) < Math.abs(values[best] - target) ? at : best), 0);
}

function matrixAt(flagged, at) {
  return flagged.map((byCutoff) => [byCutoff.at(-1) - byCutoff[at], byCutoff[at]]);
}

function matricesAt(at) {
  return { counts: matrixAt(tables.counts, at), weighted: matrixAt(tables.weighted, at) };
}

function show({ counts, weighted, cost, blanket }, status) {
  outcome.classList.remove("stale");
  const cells = outcome.querySelectorAll("td b");
  counts.flat().forEach((count, at) => {
    cells[at].textContent = count.toLocaleString("en-US");
    cells[at].parentElement.classList.toggle("none", count === 0);
  });
  write("cost", digits(cost, 4));
  write("saved", digits(Math.abs(blanket - cost) > 1e-12 * Math.abs(blanket) ? blanket - cost : 0, 3));
  if (weighted) {
    write("flagged", share(weighted[0][1] + weighted[1][1], sum(weighted.flat())));
    write("caught", share(weighted[1][1], sum(weighted[1])));
  }
  write("status", status);
}

function refuse(status) {
  outcome.classList.add("stale");
  write("status", status);
}

function withTypedCosts(changed) {
  const [fp, fn, tp, tn] = ["fp", "fn", "tp", "tn"].map((name) => controls[name].valueAsNumber);
  if (!Number.isFinite(fp + fn + tp + tn)) return refuse("Each cost must be a number.");
  if (fp <= tn) return refuse("A false alarm must cost more than a right pass.");
  if (fn <= tp) return refuse("A miss must cost more than a catch.");
  let at = tables.own;
  let status = POLICY;
  if (changed === controls.cutoff) {
    at = tables.stops[changed.value];
    const breaks = tables.held && tables.held[at] !== at;
    status = `A cutoff set by hand.${breaks ? " It breaks the policy's limits." : ""}`;
  } else if (changed) {
    const own = (fp - tn) / (fp - tn + (fn - tp));
    const closest = nearest(tables.cutoffs, own);
    at = tables.held ? tables.held[closest] : closest;
    status = `These costs put the cutoff at ${percent(own)}.`;
    if (at !== closest) status += " The policy's limits move it.";
    else if (Math.abs(tables.cutoffs[at] - own) > 1e-12) status += " Shown is the nearest that this report holds.";
  }
  const { counts, weighted } = matricesAt(at);
  const [negatives, positives] = weighted.map(sum);
  const total = weighted[0][0] * tn + weighted[0][1] * fp + weighted[1][0] * fn + weighted[1][1] * tp;
  const blanket = Math.min(negatives * tn + positives * fn, negatives * fp + positives * tp);
  controls.cutoff.value = nearest(tables.stops, at);
  controls.shown.value = percent(tables.cutoffs[at]);
  const weight = negatives + positives;
  show({ counts, weighted, cost: total / weight, blanket: blanket / weight }, status);
}

function withScaledCosts(changed) {
  const factor = tables.factors[controls.factor.value];
  const found = tables.levers[controls.lever.selectedIndex].outcomes[controls.factor.value];
  controls.times.value = factor;
  if (!found) return refuse("Such costs leave nothing to decide, or cannot hold the policy's limits.");
  if (changed && changed === controls.cutoff) {
    const at = changed.value;
    controls.shown.value = percent(tables.cutoffs[at]);
    const shared = { ...matricesAt(at), cost: found.by_cutoff[at], blanket: found.blanket };
    return show(shared, `One cutoff for every case. The policy costs ${digits(found.cost, 4)} per case.`);
  }
  if (controls.cutoff) {
    const shared = found.threshold !== null;
    controls.cutoff.value = shared ? nearest(tables.cutoffs, found.threshold) : 0;
    controls.shown.value = shared ? percent(found.threshold) : "each case's own";
  }
  show(found, factor === 1 ? POLICY : "Every case is decided again under the changed cost.");
}

const update = tables.levers ? withScaledCosts : withTypedCosts;
form.addEventListener("input", (event) => update(event.target));
form.addEventListener("submit", (event) => event.preventDefault());
// The controls get their first values back only after this event.
form.addEventListener("reset", () => setTimeout(update));
update();
