"use strict";
// Looks up what Python computed. The arithmetic here is a matrix times its costs, and the cheapest of a list.
const tables = JSON.parse(document.getElementById("tables").textContent);
const form = document.querySelector("#explorer form");
const controls = form.elements;
const outcome = document.getElementById("outcome");
const POLICY = "This is the policy of this version.";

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
  let cutoff = tables.cutoffs[at];
  let status = POLICY;
  if (changed === controls.cutoff) {
    at = tables.stops[changed.value];
    cutoff = tables.cutoffs[at];
    status = `A cutoff set by hand.${breach(at)}`;
  } else if (changed) {
    cutoff = (fp - tn) / (fp - tn + (fn - tp));
    at = tables.cutoffs.findIndex((held) => held >= cutoff);
    status = `These costs put the cutoff at ${percent(cutoff)}.`;
    if (tables.broken?.[at]) {
      at = cheapestWithinLimits(cutoff);
      cutoff = tables.cutoffs[at];
      status += " The policy's limits move it.";
    }
    if (!tables.exact) status += " The figures are of the nearest of the many cutoffs that this report holds.";
  }
  const { counts, weighted } = matricesAt(at);
  const [negatives, positives] = weighted.map(sum);
  const total = weighted[0][0] * tn + weighted[0][1] * fp + weighted[1][0] * fn + weighted[1][1] * tp;
  const blanket = Math.min(negatives * tn + positives * fn, negatives * fp + positives * tp);
  controls.cutoff.value = nearest(tables.stops, at);
  announce(controls.cutoff, controls.shown, percent(cutoff));
  const weight = negatives + positives;
  show({ counts, weighted, cost: total / weight, blanket: blanket / weight }, status);
}

function withScaledCosts(changed) {
  const factor = tables.factors[controls.factor.value];
  const found = tables.levers[controls.lever.selectedIndex].outcomes[controls.factor.value];
  announce(controls.factor, controls.times, `${factor}`);
  if (!found) return refuse("Such costs leave nothing to decide, or cannot hold the policy's limits.");
  if (changed && changed === controls.cutoff) {
    const at = changed.value;
    announce(controls.cutoff, controls.shown, percent(tables.cutoffs[at]));
    const shared = { ...matricesAt(at), cost: found.by_cutoff[at], blanket: found.blanket };
    return show(shared, `A cutoff set by hand for every case.${breach(at)} The policy costs ${digits(found.cost, 4)} per case.`);
  }
  if (controls.cutoff) {
    const [low, high] = found.threshold_range;
    controls.cutoff.value = nearest(tables.cutoffs, (low + high) / 2);
    const own = `each case's own, from ${share(low, 1)} to ${share(high, 1)}`;
    announce(controls.cutoff, controls.shown, low === high ? percent(low) : own);
  }
  show(found, factor === 1 ? POLICY : "Every case is decided again under the changed cost.");
}

const update = tables.levers ? withScaledCosts : withTypedCosts;
form.addEventListener("input", (event) => update(event.target));
form.addEventListener("submit", (event) => event.preventDefault());
// The controls get their first values back only after this event.
form.addEventListener("reset", () => setTimeout(update));
update();
