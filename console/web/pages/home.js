// Home: what is wrong, what people changed, and how full the nodes are.

import { h } from "../core/dom.js";
import { ago, bytes, clock, counted } from "../core/format.js";
import { mapAddress, objectAddress, targetOf } from "../core/links.js";
import { ask } from "../core/questions.js";
import { address, here, param } from "../core/router.js";
import { recentChanges } from "../parts/changes.js";
import { problemRow } from "../parts/diagnosis.js";
import { badge, sign } from "../parts/labels.js";
import { answered, confinement, empty, heading, hidden, note, omissions, panel, state } from "../parts/states.js";

const NODES_AT_A_TIME = 12;
const MAX_NAMESPACES = 60;
/** A meter that is fuller than this is drawn as a warning. */
const TIGHT = 0.9;

/** @returns {Page} */
export function homePage() {
    const at = param("at");
    const answer = ask("views/overview", { at, nodes: param("nodes") || NODES_AT_A_TIME });
    const { data } = answer;
    const count = data?.problemCount;
    const content = [
        heading(at ? `The cluster at ${clock(at)}` : "The cluster", {
            beside: !!count && badge("unwell", counted(count, "problem")),
        }),
        confinement(data?.isConfined),
        data && omissions({ ...data.frame, hidden: data.frame.hidden.filter((resource) => resource !== "nodes") }),
        data?.asOf &&
            note(
                `In a cluster of this size, problems and nodes are looked at now and then. The last time was ${ago(data.asOf)}.`,
                "clock",
            ),
        h(
            "div.columns",
            null,
            h(
                "div.stack",
                null,
                panel(at ? "What was wrong" : "What is wrong", answered(answer, problems)),
                panel("Namespaces", answered(answer, namespaces)),
                panel("Nodes", answered(answer, nodes), h("span.facts", null, "What their pods request")),
            ),
            h("div.stack", null, recentChanges("")),
        ),
    ];
    return { title: "Home", section: "Home", namespace: "", content };
}

/** @param {Overview} overview */
function problems({ problems, problemCount, frame, isConfined }) {
    const isPartial = isConfined || frame.hidden.length > 0;
    if (problemCount === 0)
        return isPartial ? empty("Nothing that you may see is unwell") : state("well", "Nothing is unwell");
    const rest = problemCount - problems.length;
    return [
        h(
            "ul.rows",
            null,
            problems.map((problem) => problemRow(problem, "")),
        ),
        rest > 0 && note(`And ${counted(rest, "more problem")}. Each namespace shows its own.`),
    ];
}

/** @param {Overview} overview */
function namespaces({ namespaces }) {
    if (namespaces.length === 0) return empty("No namespace that you may see");
    const busiest = namespaces.toSorted(
        (one, other) => other.problems - one.problems || Number(!!other.pods) - Number(!!one.pods),
    );
    const rest = namespaces.length - MAX_NAMESPACES;
    const all = h("a", { href: address(["objects", "Namespace"]) }, counted(rest, "more namespace"));
    return [h("ul.tiles", null, busiest.slice(0, MAX_NAMESPACES).map(namespaceTile)), rest > 0 && note(all)];
}

/** @param {NamespaceSummary} namespace */
function namespaceTile({ name, pods, problems, isDeleting }) {
    const health =
        problems > 0 ? "unwell" : isDeleting ? "changing" : pods === null ? "hidden" : pods > 0 ? "well" : "idle";
    const facts = [
        pods === null ? "Pods hidden" : counted(pods, "pod"),
        problems > 0 && counted(problems, "problem"),
        isDeleting && "being deleted",
    ];
    const words = h("span.what", null, h("b", null, name), h("span.facts", null, facts.filter(Boolean).join(" · ")));
    return h("li", { key: name }, h("a.tile", { href: mapAddress(name), "data-tone": health }, sign(health), words));
}

/** @param {Overview} overview */
function nodes({ nodes, nodeCount, frame }) {
    if (frame.hidden.includes("nodes"))
        return hidden(frame.at ? "You may not see the nodes' past." : "You may not list nodes.");
    if (nodeCount === 0) return empty("No nodes", "Add a host with troupe token and troupe join.");
    const more = h("a.button", { href: here({ nodes: nodes.length * 4 }) }, "Show more");
    // While all are in view they keep their places, whichever is the fullest.
    const byName = () =>
        nodes.toSorted((one, other) => one.object.name.localeCompare(other.object.name, "en", { numeric: true }));
    return [
        h("ul.rows", null, (nodes.length < nodeCount ? nodes : byName()).map(nodeRow)),
        nodes.length < nodeCount &&
            h("div.pager", null, `The unwell and the fullest ${nodes.length} of ${counted(nodeCount, "node")}`, more),
    ];
}

/** @param {NodeLoad} node */
function nodeRow({ object, health, message, allocatable, requested }) {
    const cores = (/** @type {number} */ millis) => String(Number((millis / 1000).toFixed(2)));
    const meters = requested && [
        meter("CPU", requested.cpuMillis, allocatable.cpuMillis, cores),
        meter("Memory", requested.memory, allocatable.memory, bytes),
        meter("Pods", requested.pods, allocatable.pods, String),
    ];
    const name = h(
        "p.node-name",
        null,
        h("a.object", { href: objectAddress(targetOf(object)) }, object.name),
        message && h("span.facts", null, message),
    );
    return h(
        "li.load",
        { key: object.name },
        sign(health),
        name,
        h("div.meters", null, meters ?? h("span.facts", null, "Its pods are hidden from you.")),
    );
}

/**
 * @param {string} label
 * @param {number} taken
 * @param {number} all
 * @param {(amount: number) => string} format
 */
function meter(label, taken, all, format) {
    const share = all > 0 ? taken / all : 0;
    const title = `${label}: ${format(taken)} requested of ${format(all)}`;
    const figure = label === "Pods" ? `${taken} of ${all}` : `${Math.round(share * 100)}%`;
    return h(
        "div.meter",
        { title, "data-tight": share > TIGHT, vars: { share: Math.min(share, 1) } },
        h("span", null, label),
        h("b", null, figure),
        h("i"),
    );
}
