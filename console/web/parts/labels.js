// Small things that every page shows: an object's name, its health, a time, a form's field.

import { h } from "../core/dom.js";
import { ago, clock } from "../core/format.js";
import { objectAddress, targetOf } from "../core/links.js";
import { adjust, here, param } from "../core/router.js";
import { icon } from "./icons.js";

/** @type {Record<Health, string>} */
export const HEALTH_WORDS = {
    unwell: "Unwell",
    missing: "Missing",
    changing: "Changing",
    well: "Well",
    idle: "Idle",
    hidden: "Hidden",
};

/**
 * @param {Health} health
 * @param {string} [text]
 */
export function badge(health, text = HEALTH_WORDS[health]) {
    return h("span.badge", { "data-tone": health }, icon(health), text);
}

/**
 * Each health has a shape too, since not everyone tells the colours apart.
 * @param {Health} health
 */
export function sign(health) {
    return h("span.sign", { "data-tone": health, role: "img", "aria-label": HEALTH_WORDS[health] }, icon(health));
}

/**
 * @param {Subject} object
 * @param {Params} [params]
 */
export function objectLink(object, params) {
    const href = objectAddress(targetOf(object), params);
    return h("a.object", { href }, h("span.kind", null, object.kind), " ", object.name);
}

/**
 * Its namespace, unless the page is about that one.
 * @param {Subject} object
 * @param {string} namespace
 */
export function place(object, namespace) {
    return !!object.namespace && object.namespace !== namespace && h("span.tag", null, object.namespace);
}

/** @param {Timestamp} time */
export function when(time) {
    return h("time", { datetime: time, title: time }, param("at") ? clock(time) : ago(time));
}

/**
 * @param {string} label
 * @param {string} value
 * @param {[value: string, text: string][]} options
 * @param {(value: string) => void} choose
 */
export function select(label, value, options, choose) {
    /** @type {Props} */
    const props = { "aria-label": label, value, onchange: (event) => choose(event.target.value) };
    return h(
        "select",
        props,
        options.map(([value, text]) => h("option", { key: value, value }, text)),
    );
}

/** @param {string} label */
export function searchBox(label) {
    return h("input.search", {
        type: "search",
        "aria-label": label,
        placeholder: label,
        value: param("search"),
        oninput: (event) => adjust(here({ search: event.target.value, after: null })),
    });
}

/**
 * @param {string} label
 * @param {string[]} columns
 * @param {{ key?: string, cells: Content[] }[]} rows
 */
export function table(label, columns, rows) {
    const head = h(
        "thead",
        null,
        h(
            "tr",
            null,
            columns.map((name) => h("th", { scope: "col" }, name)),
        ),
    );
    const body = rows.map(({ key, cells }) =>
        h(
            "tr",
            { key },
            cells.map((cell) => h("td", null, cell)),
        ),
    );
    return h(
        "div.scroll",
        { tabindex: 0, role: "group", "aria-label": label },
        h("table", null, head, h("tbody", null, body)),
    );
}
