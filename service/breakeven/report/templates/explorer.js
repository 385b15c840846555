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

// A slider's own value is an index into a table, so a screen reader is given the entry's text.
function announce(slider, output, text) {
  output.value = text;
  slider.setAttribute("aria-valuetext", text);
}

function breach(index) {
  return tables.broken?.[index] ? " It breaks the policy's limits." : "";
}

// The index of the cutoff of least expected cost within the limits, for costs whose unconstrained cutoff is `ideal`.
function cheapestWithinLimits(ideal) {
  const [negatives, positives] = tables.weighted ?? tables.counts;
  const cost = (index) => (tables.broken[index] ? Infinity : ideal * (negatives[index] + positives[index]) - tables.expected[index]);
  return tables.cutoffs.reduce((best, _, index) => (cost(index) < cost(best) ? index : best), 0);
}

function nearest(values, target) {
  return values.reduce((best, value, index) => (Math.abs(value - target) < Math.abs(values[best] - target) ? index : best), 0);
}

function matrixAt(flagged, index) {
  return flagged.map((byCutoff) => [byCutoff.at(-1) - byCutoff[index], byCutoff[index]]);
}

function matricesAt(index) {
  return { counts: matrixAt(tables.counts, index), weighted: matrixAt(tables.weighted ?? tables.counts, index) };
}

// `policy` names the policy that the figures are of. `others` holds the cost of each one to compare it with, by name.
function show({ counts, weighted, cost, blanket }, policy, status, others = {}) {
  outcome.classList.remove("stale");
  write("policy", policy);
  const compared = Object.entries(others).map(([name, amount]) => `${name} would cost ${digits(amount, 4)} per case.`);
  write("others", compared.join(" "));
  const cells = outcome.querySelectorAll("td b");
  counts.flat().forEach((count, index) => {
    cells[index].textContent = count.toLocaleString("en-US");
    cells[index].parentElement.classList.toggle("none", count === 0);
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
  let index = tables.own;
  let cutoff = tables.cutoffs[index];
  let [policy, status] = [CURRENT, POLICY];
  if (changed === controls.cutoff) {
    index = tables.stops[changed.value];
    cutoff = tables.cutoffs[index];
    [policy, status] = [BY_HAND, `A cutoff set by hand.${breach(index)}`];
  } else if (changed) {
    cutoff = (fp - tn) / (fp - tn + (fn - tp));
    index = tables.cutoffs.findIndex((held) => held >= cutoff);
    [policy, status] = [REOPTIMISED, `These costs put the cutoff at ${percent(cutoff)}.`];
    if (tables.broken?.[index]) {
      index = cheapestWithinLimits(cutoff);
      cutoff = tables.cutoffs[index];
      status += " The policy's limits move it.";
    }
    if (!tables.exact) status += " The figures are of the nearest of the many cutoffs that this report holds.";
  }
  const { counts, weighted } = matricesAt(index);
  const [negatives, positives] = weighted.map(sum);
  const weight = negatives + positives;
  const costOf = (matrix) => (matrix[0][0] * tn + matrix[0][1] * fp + matrix[1][0] * fn + matrix[1][1] * tp) / weight;
  const blanket = Math.min(negatives * tn + positives * fn, negatives * fp + positives * tp);
  controls.cutoff.value = nearest(tables.stops, index);
  announce(controls.cutoff, controls.shown, percent(cutoff));
  const others = changed ? { [UNCHANGED]: costOf(matricesAt(tables.own).weighted) } : {};
  show({ counts, weighted, cost: costOf(weighted), blanket: blanket / weight }, policy, status, others);
}

function withScaledCosts(changed) {
  const factor = tables.factors[controls.factor.value];
  const scenario = tables.levers[controls.lever.selectedIndex].outcomes[controls.factor.value];
  announce(controls.factor, controls.times, `${factor}`);
  if (!scenario) return refuse("Such costs leave nothing to decide, or cannot hold the policy's limits.");
  const unchanged = { [UNCHANGED]: scenario.unchanged_cost };
  if (changed && changed === controls.cutoff) {
    const index = changed.value;
    announce(controls.cutoff, controls.shown, percent(tables.cutoffs[index]));
    const shared = { ...matricesAt(index), cost: scenario.by_cutoff[index], blanket: scenario.blanket };
    const others = factor === 1 ? unchanged : { ...unchanged, [REOPTIMISED]: scenario.cost };
    return show(shared, BY_HAND, `A cutoff set by hand for every case.${breach(index)}`, others);
  }
  if (controls.cutoff) {
    const [low, high] = scenario.threshold_range;
    controls.cutoff.value = nearest(tables.cutoffs, (low + high) / 2);
    const range = `each case's own, from ${share(low, 1)} to ${share(high, 1)}`;
    announce(controls.cutoff, controls.shown, low === high ? percent(low) : range);
  }
  if (factor === 1) return show(scenario, CURRENT, POLICY);
  show(scenario, REOPTIMISED, "Every case is decided again under the changed cost.", unchanged);
}

const update = tables.levers ? withScaledCosts : withTypedCosts;
form.addEventListener("input", (event) => update(event.target));
form.addEventListener("submit", (event) => event.preventDefault());
// The controls get their first values back only after this event.
form.addEventListener("reset", () => setTimeout(update));
update();
