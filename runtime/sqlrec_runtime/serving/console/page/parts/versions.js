// How versions and their metrics are named on every screen.

export function titleOf({ model, version }) {
  return `${model}@${version}`;
}

/** The names of the metrics that any of these versions has. The one to lead with comes first. */
export function metricNames(versions) {
  const hasValue = ([, value]) => value !== null;
  const pairs = versions.flatMap(({ metrics }) => Object.entries(metrics).filter(hasValue));
  const merit = (name) => /^(ndcg|auc)/i.test(name) - (name === "loss");
  return [...new Set(pairs.map(([name]) => name))].sort((a, b) => merit(b) - merit(a));
}

export function baselineNames(versions) {
  return [...new Set(versions.flatMap(({ baselines }) => Object.keys(baselines)))];
}

/** The name to open a model on. Where its bare name means the newest version, that is prod if it has one. */
export function usualNameOf(model) {
  const isBare = model?.default === model?.name;
  return (isBare && model?.names.find(({ alias }) => alias === "prod")) || model?.names[0];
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

/** Only the usual metrics have one. */
export function meaningOf(metric) {
  const [name] = metric.split("@");
  return Object.hasOwn(MEANINGS, name) ? MEANINGS[name] : null;
}
