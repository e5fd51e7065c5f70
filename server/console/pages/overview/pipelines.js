// Sorts pipes, streams, tasks and derived tables into pipelines: the groups that data flows through.

import { keyOf } from "../../lib/status.js";

/** @typedef {import("../../lib/status.js").Status} Status */
/** @typedef {import("../../lib/status.js").Thing} Thing */
/** @typedef {{things: Map<string, Thing>, edges: [string, string][], members: Status[], omitted: number}} Pipeline */

/** A drawing of more would not be read. */
const MEMBERS_DRAWN_MAX = 24;
/** Pipes into one table lie above each other, and would leave no room for what comes after it. */
const PIPES_DRAWN_MAX = 6;
const NEIGHBOURS_DRAWN_MAX = 12;

/** Many unrelated pipes read one stage, so a source does not tie them together. @param {Thing} thing */
const isSource = (thing) => ["STAGE", "KAFKA", "CHANNELS"].includes(thing.kind);

/** The links of one member, leaving out those that others already show. @param {Status} member @param {Map<string, Status>} byKey */
function inputsOf(member, byKey) {
  const [written, read] = [member.targets, member.sources].map((things) => new Set(things.map(keyOf)));
  const isShownByTable = (/** @type {Thing} */ source) =>
    source.kind === "TASK" && byKey.get(keyOf(source))?.targets.some((table) => read.has(keyOf(table)) && !written.has(keyOf(table)));
  // A MERGE reads its own target.
  return member.sources.filter((source) => !written.has(keyOf(source)) && !isShownByTable(source));
}

/** @param {Status[]} members Worst first. @param {Map<string, Status>} byKey @returns {Pipeline} */
function pipelineOf(members, byKey) {
  const surplus = new Set(members.filter(({ kind }) => kind === "PIPE").slice(PIPES_DRAWN_MAX));
  // By name, so that a change of health moves nothing.
  const drawn = members.filter((member) => !surplus.has(member)).slice(0, MEMBERS_DRAWN_MAX).sort((a, b) => keyOf(a).localeCompare(keyOf(b)));
  /** @type {Pipeline} */
  const pipeline = { things: new Map(), edges: [], members, omitted: members.length - drawn.length };
  const add = (/** @type {Thing} */ thing) => {
    pipeline.things.set(keyOf(thing), thing);
    return keyOf(thing);
  };
  const within = (/** @type {Thing[]} */ things) => {
    pipeline.omitted += Math.max(things.length - NEIGHBOURS_DRAWN_MAX, 0);
    return things.slice(0, NEIGHBOURS_DRAWN_MAX);
  };
  for (const member of drawn) {
    within(inputsOf(member, byKey)).forEach((source) => pipeline.edges.push([add(source), keyOf(member)]));
    add(member);
    within(member.targets).forEach((target) => pipeline.edges.push([keyOf(member), add(target)]));
  }
  return pipeline;
}

/** The members of each pipeline, and a way to draw it. Both keep the order of `all`. @param {Status[]} all */
export function pipelines(all) {
  /** @type {Map<string, string>} */
  const parents = new Map();
  const rootOf = (/** @type {string} */ key) => {
    let root = key;
    for (let parent; (parent = parents.get(root)); ) root = parent;
    if (root !== key) parents.set(key, root);
    return root;
  };
  const members = all.filter((status) => status.kind !== "SERVER");
  for (const member of members) {
    for (const other of [...member.sources, ...member.targets].filter((thing) => !isSource(thing))) {
      const [own, its] = [rootOf(keyOf(member)), rootOf(keyOf(other))];
      if (own !== its) parents.set(own, its);
    }
  }
  /** @type {Map<string, Status[]>} */
  const groups = new Map();
  for (const member of members) {
    const root = rootOf(keyOf(member));
    (groups.get(root) ?? groups.set(root, []).get(root))?.push(member);
  }
  const byKey = new Map(members.map((member) => [keyOf(member), member]));
  return [...groups.values()].map((members) => ({ members, trace: () => pipelineOf(members, byKey) }));
}
