// A namespace: what is wrong in it, its map, and what was changed in it.

import { h } from "../core/dom.js";
import { clock, counted, who } from "../core/format.js";
import { isSame, objectAddress, rewindAddress, targetOf } from "../core/links.js";
import { ask } from "../core/questions.js";
import { address, here, param } from "../core/router.js";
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
    const answer = ask("views/map", { namespace, at, search: param("search").trim().toLowerCase() }, { every: 500 });
    const target = { kind: "Namespace", namespace: "", name: namespace };
    const actions = [
        searchBox("Find by name"),
        h("a.button", { href: address(["objects", "Pod"], { namespace }) }, "All objects"),
    ];
    const above = [h("a", { href: objectAddress(target) }, "Namespace"), at && ` at ${clock(at)}`];
    const content = [
        heading(namespace, { above, beside: answer.data && standing(answer.data), actions }),
        answered(answer, (map) => scene(map, namespace)),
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
function scene(map, namespace) {
    const explained = chiefProblems(map).map((problem) => ({
        problem,
        why: ask("why", { ...targetOf(problem.object), at: map.frame.at }, { every: 2000 }).data,
    }));
    const rest = map.problems.filter((problem) => !explained.some((it) => it.problem === problem));
    const alarm = [
        h(
            "ul.rows",
            null,
            explained.map(({ problem, why }) => problemRow(problem, namespace, why)),
        ),
        rest.length > 0 &&
            h(
                "details",
                null,
                h("summary", null, counted(map.problemCount - explained.length, "more problem")),
                h(
                    "ul.rows",
                    null,
                    rest.map((problem) => problemRow(problem, namespace)),
                ),
            ),
    ];
    const culprits = explained.flatMap(({ why }) => why?.culprit?.object ?? []);
    const omitted = `The map leaves out ${counted(map.omitted, "more object")}. It keeps the unwell; find the others by name.`;
    return [
        omissions(isBlank(map) && map.frame.hidden.includes("pods") ? { ...map.frame, hidden: [] } : map.frame),
        map.problemCount > 0 && h("section.panel.alarm", { key: "alarm", "aria-label": "Problems" }, alarm),
        h(
            "section.panel.canvas",
            { key: "map", "aria-label": "Map" },
            isBlank(map) ? blank(map, namespace) : namespaceMap(map, { culprits }),
            map.omitted > 0 && note(omitted),
        ),
    ];
}

/**
 * Of those that share a root cause one tells it all, and a workload's tells it best.
 * @param {NamespaceMap} map
 */
function chiefProblems({ problems, workloads }) {
    const isWorkload = (/** @type {Problem} */ { object }) => workloads.some((it) => isSame(it.object, object));
    const ranked = problems.toSorted((one, other) => Number(isWorkload(other)) - Number(isWorkload(one)));
    return ranked
        .filter((problem) => problem === ranked.find(({ root }) => isSame(root, problem.root)))
        .slice(0, EXPLAINED);
}

/**
 * @param {NamespaceMap} map
 * @param {string} namespace
 */
function blank({ exists, frame }, namespace) {
    if (!exists) return absence(namespace, frame.at);
    if (frame.hidden.includes("pods")) {
        return hidden(
            frame.at ? "Past values are only for those who may update them." : "You may not list what runs here.",
        );
    }
    if (param("search")) return empty("Nothing here has such a name");
    return empty("Nothing runs here", "Workloads, Services, claims and configuration appear as they are made.");
}

/**
 * Of a namespace that was deleted, it says who did that, and offers the way back.
 * @param {string} namespace
 * @param {Timestamp | null} at
 */
function absence(namespace, at) {
    const target = { kind: "Namespace", namespace: "", name: namespace };
    const title = at ? `There was no namespace ${namespace} at ${clock(at)}` : `There is no namespace ${namespace}`;
    const steps = ask("why", { ...target, at }, { every: 5000 }).data?.steps;
    // Its story begins with what was last asked of it.
    const deletion = steps?.find(({ object }) => object.kind === "Namespace" && object.name === namespace);
    if (!deletion) return state("clock", title, "The time bar shows one that has come since, or has been deleted.");
    const before = new Date(Date.parse(deletion.time) - 1).toISOString();
    const actions = h(
        "div.actions",
        null,
        h("a.button", { href: here({ at: before }) }, "See it just before"),
        h("a.button.primary", { href: rewindAddress(target, { revision: deletion.revision - 1 }) }, "Bring it back"),
    );
    return state("clock", title, `${who(deletion)} deleted it at ${clock(deletion.time)}.`, actions);
}
