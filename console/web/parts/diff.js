// The fields that differ between two versions of an object, and a list of objects with such differences.

import { h } from "../core/dom.js";
import { counted } from "../core/format.js";
import { icon } from "./icons.js";

/** More fields than this are folded away. */
const SHOWN_FIELDS = 8;
const MAX_LINES = 200;

/**
 * @param {Difference[]} differences
 * @param {number} [shown]
 */
export function diff(differences, shown = SHOWN_FIELDS) {
    if (differences.length === 0) return null;
    const rest = differences.slice(shown);
    const folded =
        rest.length > 0 &&
        h(
            "details",
            null,
            h("summary", null, counted(rest.length, shown > 0 ? "more field" : "field")),
            rest.map(field),
        );
    return h("div.diff", null, differences.slice(0, shown).map(field), folded);
}

/** @param {Difference} difference */
function field({ path, from, to }) {
    const [before, after] = withoutCommonEnds(lines(from), lines(to));
    return h(
        "div.field",
        null,
        h(
            "code.path",
            null,
            path.split(/(?=[.[])/).map((part) => [part, h("wbr")]),
        ),
        h("div.sides", null, side("del", before), side("ins", after)),
    );
}

/**
 * @param {"del" | "ins"} tag
 * @param {string[]} lines
 */
function side(tag, lines) {
    const more = lines.length > MAX_LINES ? `\n… and ${counted(lines.length - MAX_LINES, "more line")}` : "";
    return lines.length > 0 && h(tag, null, (lines.slice(0, MAX_LINES).join("\n") || '""') + more);
}

/** @param {unknown} value */
function lines(value) {
    if (value === null) return [];
    return typeof value === "string" ? value.split("\n") : [JSON.stringify(value)];
}

/**
 * Of a text of several lines, only the part that changed is of interest.
 * @param {string[]} before
 * @param {string[]} after
 * @returns {[string[], string[]]}
 */
function withoutCommonEnds(before, after) {
    if (before.length <= 1 && after.length <= 1) return [before, after];
    const shorter = Math.min(before.length, after.length);
    let head = 0;
    let tail = 0;
    while (head < shorter && before[head] === after[head]) head++;
    while (head + tail < shorter && before.at(-1 - tail) === after.at(-1 - tail)) tail++;
    return [before.slice(head, before.length - tail), after.slice(head, after.length - tail)];
}

/**
 * @param {{ verb: WriteVerb, title: Content, diff?: Difference[] }[]} changes
 * @param {number} [shown] Of the fields of each.
 */
export function changeList(changes, shown) {
    const rows = changes.map(({ verb, title, diff: differences = [] }) =>
        h(
            "li",
            null,
            h("span.verb", { "data-tone": verb }, icon(verb)),
            h("div.body", null, h("p", null, title), diff(differences, shown)),
        ),
    );
    return h("ul.rows", null, rows);
}
