"use strict";
// Looks up what Python computed. The arithmetic here is a matrix times its costs, and the cheapest of a list.
const tables = JSON.parse(document.getElementById("tables").textContent);
const form = document.querySelector("#explorer form");
const controls = form.elements;
const outcome = document.getElementById("outcome");
const POLICY = "This is the policy of this version.";
const [CURRENT, REOPTIMISED, BY_HAND] = ["This version's policy", "The policy re-optimised for these costs", "The cutoff set by hand"];
const UNCHANGED = "At these costs, this version's policy, left unchanged,";

const digits = (value, count) => value.toLocaleString("en-US", { maximumSignificantDigits: count });
const sum = (values) => values.reduce((total, value) => total + value, 0);
const percent = (value) => `${digits(100 * value, 4)}%`;
const share = (part, whole) => (whole ? `${digits((100 * part) / whole, 3)}%` : "\u2013");

function write(id, text) {
  document.getElementById(id).textContent = text;
}

// A slider's own value is a place in a table, so a screen reader is told what stands there.
function announce(slider, output, text) {
  output.value = text;
  slider.setAttribute("aria-valuetext", text);
}

function breach(at) {
  return tables.broken?.[at] ? " It breaks the policy's limits." : "";
}

// Of the cutoffs that hold the limits, the one of least expected cost, for costs whose own cutoff is `own`.
function cheapestWithinLimits(own) {
  const [negatives, positives] = tables.weighted ?? tables.counts;
  const cost = (at) => (tables.broken[at] ? Infinity : own * (negatives[at] + positives[at]) - tables.expected[at]);
  return tables.cutoffs.reduce((best, _, at) => (cost(at) < cost(best) ? at : best), 0);
}

function nearest(values, target) {
  return values.reduce((best, value, at) => (Math.abs(value - target) < Math.abs(values[best] - target) ? at : best), 0);
}

function matrixAt(flagged, at) {
  return flagged.map((byCutoff) => [byCutoff.at(-1) - byCutoff[at], byCutoff[at]]);
}

function matricesAt(at) {
  return { counts: matrixAt(tables.counts, at), weighted: matrixAt(tables.weighted ?? tables.counts, at) };
}

// `policy` names the policy that the figures are of. `others` holds the cost of each one to compare it with, by name.
function show({ counts, weighted, cost, blanket }, policy, status, others = {}) {
  outcome.classList.remove("stale");
  write("policy", policy);
  const compared = Object.entries(others).map(([name, amount]) => `${name} would cost ${digits(amount, 4)} per case.`);
  write("others", compared.join(" "));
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
  let cutoff = tables.cutoffs[at];
  let [policy, status] = [CURRENT, POLICY];
  if (changed === controls.cutoff) {
    at = tables.stops[changed.value];
    cutoff = tables.cutoffs[at];
    [policy, status] = [BY_HAND, `A cutoff set by hand.${breach(at)}`];
  } else if (changed) {
    cutoff = (fp - tn) / (fp - tn + (fn - tp));
    at = tables.cutoffs.findIndex((held) => held >= cutoff);
    [policy, status] = [REOPTIMISED, `These costs put the cutoff at ${percent(cutoff)}.`];
    if (tables.broken?.[at]) {
      at = cheapestWithinLimits(cutoff);
      cutoff = tables.cutoffs[at];
      status += " The policy's limits move it.";
    }
    if (!tables.exact) status += " The figures are of the nearest of the many cutoffs that this report holds.";
  }
  const { counts, weighted } = matricesAt(at);
  const [negatives, positives] = weighted.map(sum);
  const weight = negatives + positives;
  const costOf = (matrix) => (matrix[0][0] * tn + matrix[0][1] * fp + matrix[1][0] * fn + matrix[1][1] * tp) / weight;
  const blanket = Math.min(negatives * tn + positives * fn, negatives * fp + positives * tp);
  controls.cutoff.value = nearest(tables.stops, at);
  announce(controls.cutoff, controls.shown, percent(cutoff));
  const others = changed ? { [UNCHANGED]: costOf(matricesAt(tables.own).weighted) } : {};
  show({ counts, weighted, cost: costOf(weighted), blanket: blanket / weight }, policy, status, others);
}

function withScaledCosts(changed) {
  const factor = tables.factors[controls.factor.value];
  const found = tables.levers[controls.lever.selectedIndex].outcomes[controls.factor.value];
  announce(controls.factor, controls.times, `${factor}`);
  if (!found) return refuse("Such costs leave nothing to decide, or cannot hold the policy's limits.");
  const unchanged = { [UNCHANGED]: found.unchanged_cost };
  if (changed && changed === controls.cutoff) {
    const at = changed.value;
    announce(controls.cutoff, controls.shown, percent(tables.cutoffs[at]));
    const shared = { ...matricesAt(at), cost: found.by_cutoff[at], blanket: found.blanket };
    const others = factor === 1 ? unchanged : { ...unchanged, [REOPTIMISED]: found.cost };
    return show(shared, BY_HAND, `A cutoff set by hand for every case.${breach(at)}`, others);
  }
  if (controls.cutoff) {
    const [low, high] = found.threshold_range;
    controls.cutoff.value = nearest(tables.cutoffs, (low + high) / 2);
    const own = `each case's own, from ${share(low, 1)} to ${share(high, 1)}`;
    announce(controls.cutoff, controls.shown, low === high ? percent(low) : own);
  }
  if (factor === 1) return show(found, CURRENT, POLICY);
  show(found, REOPTIMISED, "Every case is decided again under the changed cost.", unchanged);
}

const update = tables.levers ? withScaledCosts : withTypedCosts;
form.addEventListener("input", (event) => update(event.target));
form.addEventListener("submit", (event) => event.preventDefault());
// The controls get their first values back only after this event.
form.addEventListener("reset", () => setTimeout(update));
update();
