// A namespace: what is wrong in it, its map, and what was changed in it.

import { h } from "../core/dom.js";
import { clock, counted } from "../core/format.js";
import { objectAddress, targetOf } from "../core/links.js";
import { ask } from "../core/questions.js";
import { address, param } from "../core/router.js";
import { recentChanges } from "../parts/changes.js";
import { problemRow } from "../parts/diagnosis.js";
import { badge, searchBox } from "../parts/labels.js";
import { isBlank, namespaceMap } from "../parts/map.js";
import { answered, empty, heading, hidden, note, omissions, state } from "../parts/states.js";

/** So many problems are shown at once, each with the change to blame. The rest are folded away. */
const EXPLAINED = 2;

/**
 * @param {string} namespace
 * @returns {Page}
 */
export function namespacePage(namespace) {
    const at = param("at");
    const answer = ask("views/map", { namespace, at, search: param("search") }, { every: 500 });
    const target = { kind: "Namespace", namespace: "", name: namespace };
    const actions = [
        searchBox("Find by name"),
        h("a.button", { href: address(["objects", "Pod"], { namespace }) }, "All objects"),
    ];
    const above = [h("a", { href: objectAddress(target) }, "Namespace"), at && ` at ${clock(at)}`];
    const content = [
        heading(namespace, { above, beside: answer.data && standing(answer.data), actions }),
        answered(answer, (map) => [omissions(map.frame), problems(map, namespace), drawing(map, namespace)]),
        !answer.failure && recentChanges(namespace),
    ];
    return { title: namespace, section: "Map", namespace, rewinds: target, content };
}

/** @param {NamespaceMap} map */
function standing({ exists, isDeleting, problemCount, workloads, frame }) {
    if (!exists) return null;
    if (isDeleting) return badge("changing", "Being deleted");
    if (problemCount > 0) return badge("unwell", counted(problemCount, "problem"));
    if (workloads.some((workload) => workload.health === "changing" || workload.tally.changing))
        return badge("changing");
    return !frame.hidden.includes("pods") && frame.gaps.length === 0 && badge("well");
}

/**
 * @param {NamespaceMap} map
 * @param {string} namespace
 */
function problems({ problems, problemCount, frame, workloads }, namespace) {
    if (problemCount === 0) return null;
    // Of those that share a root cause one tells it all, and a workload's is the one that can be undone.
    const isWorkload = (/** @type {Problem} */ { object }) =>
        workloads.some((it) => it.object.kind === object.kind && it.object.name === object.name);
    const ranked = problems.toSorted((one, other) => Number(isWorkload(other)) - Number(isWorkload(one)));
    const isFirstOfRoot = (/** @type {Problem} */ problem) =>
        problem === ranked.find(({ root }) => root.kind === problem.root.kind && root.name === problem.root.name);
    const shown = ranked.filter(isFirstOfRoot).slice(0, EXPLAINED);
    const explained = shown.map((problem) => {
        const why = ask("why", { ...targetOf(problem.object), at: frame.at }, { every: 2000 });
        return problemRow(problem, namespace, why.data);
    });
    const rest = ranked.filter((problem) => !shown.includes(problem)).map((problem) => problemRow(problem, namespace));
    const folded = h(
        "details",
        null,
        h("summary", null, counted(problemCount - shown.length, "more problem")),
        h("ul.rows", null, rest),
    );
    return h(
        "section.panel.alarm",
        { "aria-label": "Problems" },
        h("ul.rows", null, explained),
        rest.length > 0 && folded,
    );
}

/**
 * @param {NamespaceMap} map
 * @param {string} namespace
 */
function drawing(map, namespace) {
    const parts = isBlank(map) ? blank(map, namespace) : namespaceMap(map);
    const omitted =
        map.omitted > 0 &&
        note(
            `The map leaves out ${counted(map.omitted, "more object")}, and keeps the unwell. Find the others by name.`,
        );
    return h("section.panel.canvas", { "aria-label": "Map" }, parts, omitted);
}

/**
 * @param {NamespaceMap} map
 * @param {string} namespace
 */
function blank({ exists, frame }, namespace) {
    if (!exists) {
        const title = frame.at
            ? `There was no namespace ${namespace} at ${clock(frame.at)}`
            : `There is no namespace ${namespace}`;
        return state("clock", title, "Drag the time bar to a moment when there was one.");
    }
    if (frame.hidden.includes("pods")) return hidden("You may not see what runs here.");
    if (param("search")) return empty("Nothing here has such a name");
    return empty("Nothing runs here", "Workloads, Services, claims and configuration appear as they are made.");
}
