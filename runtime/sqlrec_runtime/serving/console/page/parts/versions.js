// How the console names model versions and their metrics, on every screen.

export function titleOf({ model, version }) {
  return `${model}@${version}`;
}

/**
 * Returns the metrics that any of these versions has. NDCG and AUC come first, and the loss last.
 */
export function metricNames(versions) {
  const hasValue = ([, value]) => value !== null;
  const pairs = versions.flatMap(({ metrics }) => Object.entries(metrics).filter(hasValue));

  function merit(name) {
    if (/^(ndcg|auc)/i.test(name)) return 1;
    return name === "loss" ? -1 : 0;
  }

  return [...new Set(pairs.map(([name]) => name))].sort((a, b) => merit(b) - merit(a));
}

export function baselineNames(versions) {
  return [...new Set(versions.flatMap(({ baselines }) => Object.keys(baselines)))];
}

/**
 * Returns the entry of `model.names` that a screen opens on. That is the first, which the bare name
 * stands for. But where the bare name just means the newest version, it is the alias prod if any.
 */
export function usualNameOf(model) {
  if (model === undefined) return undefined;
  const meansNewest = model.default === model.name;
  const prod = model.names.find(({ alias }) => alias === "prod");
  return meansNewest && prod ? prod : model.names[0];
}

const MEANINGS = {
  ndcg: "How near the top a list has what its user took next. 1 is perfect.",
  recall: "The share of the wanted cases that it found",
  hr: "The share of users whose list had something that they took next",
  mrr: "1 over the place of a list's first hit, on average",
  coverage: "The share of the items that were in any list",
  auc: "How often a positive row scores above a negative one. 0.5 is chance.",
  calibration: "The mean prediction over the true mean. 1 is right.",
  accuracy: "The share of rows that got the right class",
  logloss: "How far off its probabilities are. Lower is better.",
  loss: "What its training minimizes. Lower is better.",
  rmse: "Its typical error, with large ones counting more. Lower is better.",
  mae: "Its mean error. Lower is better.",
  r2: "The share of the variation that it explains",
};

/** Explains a metric such as ndcg@10 in a sentence, or returns null for an unusual one. */
export function meaningOf(metric) {
  const [name] = metric.split("@");
  return Object.hasOwn(MEANINGS, name) ? MEANINGS[name] : null;
}
