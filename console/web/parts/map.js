// A namespace as a map. Each workload has a row, with what leads to it on its left and what it uses on its right.

import { h } from "../core/dom.js";
import { counted } from "../core/format.js";
import { isSame, objectAddress, targetOf } from "../core/links.js";
import { icon } from "./icons.js";
import { HEALTH_WORDS, sign } from "./labels.js";
import { podsOnNodes } from "./pods.js";
import { drawWires } from "./wires.js";

/** @type {[MapColumn, string][]} */
const COLUMNS = [
    ["ingresses", "Ingresses"],
    ["services", "Services"],
    ["workloads", "Workloads, and their pods"],
    ["dependencies", "Claims and configuration"],
];
/** Of a kind's own columns, those that fit on a card, and how each reads there. */
const FACTS = new Map([
    ["Hosts", ""],
    ["Type", ""],
    ["Port(s)", ""],
    ["Status", ""],
    ["Capacity", ""],
    ["Schedule", ""],
    ["Ready", " ready"],
    ["Completions", " done"],
]);

/** @param {MapColumns} map */
export function isBlank(map) {
    return COLUMNS.every(([column]) => map[column].length === 0);
}

/**
 * @param {MapColumns} map
 * @param {Highlights} highlights
 */
export function namespaceMap(map, highlights) {
    const columns = COLUMNS.filter(([column]) => map[column].length > 0);
    const items = new Map(columns.flatMap(([column]) => map[column]).map((item) => [item.id, item]));
    const cell = (/** @type {MapItem[]} */ cards) =>
        h(
            "div.cell",
            null,
            cards.map((item) => card(item, items, highlights)),
        );
    const lanes = arrange(map).map(({ key, cells }) =>
        h(
            "div.lane",
            { key },
            columns.map(([column]) => cell(cells[column])),
        ),
    );
    const widths = columns
        .map(([column]) => (column === "workloads" ? "minmax(0, 2.6fr)" : "minmax(0, 1fr)"))
        .join(" ");
    return h(
        "div.map",
        { vars: { widths }, drawn: (element) => drawWires(element, items) },
        h("svg.wires", { "aria-hidden": "true" }),
        h(
            "div.lane.legend",
            { key: "", "aria-hidden": "true" },
            columns.map(([, title]) => h("span", null, title)),
        ),
        lanes,
    );
}

/**
 * Puts each item in the row of the first workload that it is linked to, so most wires are short and level.
 * @param {MapColumns} map
 */
function arrange(map) {
    /** @type {Map<string, MapColumns>} */
    const rows = new Map();
    /** @type {Map<string, string>} */
    const rowOf = new Map();
    const put = (/** @type {MapColumn} */ column, /** @type {MapItem} */ item, /** @type {string} */ key) => {
        const cells = rows.get(key) ?? { ingresses: [], services: [], workloads: [], dependencies: [] };
        cells[column].push(item);
        rows.set(key, cells);
        rowOf.set(item.id, key);
    };
    const beside = (/** @type {MapItem} */ item) => item.leadsTo.map((id) => rowOf.get(id)).find(Boolean) ?? "unlinked";
    const isReached = (/** @type {MapItem} */ item) =>
        map.services.some((service) => service.leadsTo.includes(item.id));
    const isPublic = (/** @type {MapItem} */ item) =>
        map.services.some(
            ({ id, leadsTo }) => leadsTo.includes(item.id) && map.ingresses.some((it) => it.leadsTo.includes(id)),
        );
    const ranked = map.workloads.map((item) => ({ item, rank: Number(isPublic(item)) + Number(isReached(item)) }));
    for (const { item } of ranked.sort((one, other) => other.rank - one.rank)) put("workloads", item, item.id);
    for (const item of map.services) put("services", item, beside(item));
    for (const item of map.ingresses) put("ingresses", item, beside(item));
    for (const item of map.dependencies) {
        put("dependencies", item, ranked.find((user) => user.item.leadsTo.includes(item.id))?.item.id ?? "unlinked");
    }
    return [...rows].map(([key, cells]) => ({ key, cells }));
}

/**
 * @param {MapItem} item
 * @param {Map<string, MapItem>} items
 * @param {Highlights} highlights
 */
function card(item, items, highlights) {
    const { id, object, health, message, fate, images } = item;
    const isUnseen = health === "missing" || health === "hidden";
    const facts = item.facts.flatMap(([name, value]) => (FACTS.has(name) ? value + FACTS.get(name) : []));
    const details = isUnseen ? [HEALTH_WORDS[health]] : [...facts, ...images.map(shortImage)];
    const name =
        fate?.verb === "create"
            ? h("b.name", null, object.name)
            : h("a.name", { href: objectAddress(targetOf(object)) }, object.name);
    const isCulprit = highlights.culprits?.some((culprit) => isSame(culprit, object));
    const targets = item.leadsTo.flatMap((target) => items.get(target)?.object ?? []);
    return h(
        "div.card",
        {
            key: id,
            role: "group",
            "aria-label": `${object.kind} ${object.name}`,
            "data-id": id,
            "data-tone": health,
            "data-fate": fate?.verb,
            "data-culprit": isCulprit,
            title: message && `${object.name} ${message}`,
        },
        h(
            "div.head",
            null,
            sign(health),
            h("div.what", null, h("span.kind", null, object.kind), name),
            fate && h("span.badge", { "data-tone": fate.verb }, icon(fate.verb), fate.word),
        ),
        details.length > 0 && h("p.facts", null, details.join(" · ")),
        isCulprit && health !== "unwell" && h("p.culprit", null, "The likely cause"),
        // On a narrow screen, and for a screen reader, this stands in for the wires.
        targets.length > 0 &&
            h("p.targets", null, `Leads to ${targets.map((it) => `${it.kind} ${it.name}`).join(", ")}`),
        podsOnNodes(item, highlights),
        tally(item),
    );
}

/**
 * All of a workload's pods, if only some are drawn.
 * @param {MapItem} item
 */
function tally({ tally, pods }) {
    const counts = Object.entries(tally);
    const total = counts.reduce((sum, [, count]) => sum + count, 0);
    const drawn = pods.filter((pod) => pod.fate?.verb !== "create").length;
    if (total <= drawn) return null;
    const states = counts.map(([health, count]) => `${count.toLocaleString("en")} ${health}`).join(", ");
    return h("p.facts", null, `${drawn} of ${counted(total, "pod")} are drawn, the worst first. In all: ${states}.`);
}

/**
 * Without its registry, its directories and its digest.
 * @param {string} image
 */
function shortImage(image) {
    return image.replace(/@.*/, "").replace(/.*\//, "");
}
