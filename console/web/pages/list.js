// The objects of any kind, in that kind's own columns.

import { h } from "../core/dom.js";
import { clock } from "../core/format.js";
import { kindOf, mapAddress, objectAddress, targetOf } from "../core/links.js";
import { ask, askCatalog } from "../core/questions.js";
import { address, go, here, param } from "../core/router.js";
import { searchBox, select, sign, table } from "../parts/labels.js";
import { answered, confinement, empty, heading, omissions } from "../parts/states.js";

const USUAL_KINDS = [
    "Pod",
    "Deployment.apps",
    "StatefulSet.apps",
    "Job.batch",
    "Service",
    "ConfigMap",
    "Secret",
    "PersistentVolumeClaim",
    "Event",
    "Node",
];

/**
 * @param {string} kind
 * @returns {Page}
 */
export function listPage(kind) {
    const [namespace, at, search] = [param("namespace"), param("at"), param("search")];
    const kinds = askCatalog().data?.kinds ?? [];
    const answer = ask("views/list", { kind, namespace, at, search, after: param("after") }, { every: 1500 });
    const title = answer.data?.kind ?? kind.split(".")[0] ?? kind;
    const other = (/** @type {string} */ kind) => address(["objects", kind], { namespace });
    const names = [...new Set([...kinds.map(kindOf), kind])];
    const actions = [
        select(
            "Kind",
            kind,
            names.map((name) => [name, name.replace(/\.(.*)/, " ($1)")]),
            (chosen) => go(other(chosen)),
        ),
        searchBox("Search"),
    ];
    const tabs = USUAL_KINDS.map((name) =>
        h("a", { href: other(name), "aria-current": name === kind && "page" }, name.split(".")[0]),
    );
    const scope = namespace && answer.data?.namespaced !== false ? `Objects in ${namespace}` : "Objects in the cluster";
    const content = [
        heading(title, { above: at ? `${scope} at ${clock(at)}` : scope, actions }),
        h("nav.tabs", { "aria-label": "Usual kinds" }, tabs),
        confinement(answer.data?.isConfined),
        answer.data && omissions(answer.data.frame),
        h(
            "div.panel",
            null,
            answered(answer, (listing) => rows(listing, namespace)),
        ),
    ];
    return { title, section: "Objects", namespace, content };
}

/**
 * @param {Listing} listing
 * @param {string} namespace
 */
function rows({ kind, namespaced, columns, rows, next }, namespace) {
    if (rows.length === 0) return empty(param("search") ? `No ${kind} matches` : `No ${kind} here`);
    const hasPlace = namespaced && !namespace;
    // The name leads, wherever the kind puts it. A column that is empty all the way down is left out.
    const others = [...columns.keys()].filter(
        (index) => columns[index] !== "Name" && rows.some((row) => row.cells[index]),
    );
    const lines = rows.map(({ object, health, message, cells }) => {
        const name = h(
            "span.named",
            { title: message },
            sign(health),
            h("a.object", { href: objectAddress(targetOf(object)) }, object.name),
        );
        const place = hasPlace ? [h("a", { href: mapAddress(object.namespace ?? "") }, object.namespace)] : [];
        return {
            key: `${object.namespace}/${object.name}`,
            cells: [name, ...place, ...others.map((index) => cells[index])],
        };
    });
    const pager = [
        param("after") && h("a.button", { key: "first", href: here({ after: null }) }, "First page"),
        next && h("a.button", { key: "next", href: here({ after: next }) }, "Next page"),
    ];
    const headings = ["Name", ...(hasPlace ? ["Namespace"] : []), ...others.map((index) => columns[index] ?? "")];
    return [table(kind, headings, lines), pager.some(Boolean) && h("div.pager", null, pager)];
}
