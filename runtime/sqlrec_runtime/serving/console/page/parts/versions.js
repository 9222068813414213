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
