// Line drawings on a grid of 16 by 16.

import { h } from "../core/dom.js";

const CIRCLE = "M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5Z";

const PATHS = {
    well: `${CIRCLE}M5.3 8.2l1.9 1.9 3.5-3.9`,
    unwell: "M8 2 14.5 13.5h-13ZM8 6.5v3.2M8 11.6v.1",
    missing: `${CIRCLE}M5.8 5.8l4.4 4.4M10.2 5.8l-4.4 4.4`,
    changing: "M13.6 6A6 6 0 0 0 2.6 5.4M2.4 10a6 6 0 0 0 11 .6M2.2 2.6v3h3M13.8 13.4v-3h-3",
    idle: `${CIRCLE}M6.5 6v4M9.5 6v4`,
    hidden: "M3.5 7h9v6.5h-9ZM5.5 7V5a2.5 2.5 0 0 1 5 0v2",
    note: `${CIRCLE}M8 7.5v3.5M8 5.1v.1`,
    clock: `${CIRCLE}M8 4.6V8l2.3 1.5`,
    rewind: "M2.5 2.5V6H6M2.7 6A5.7 5.7 0 1 1 2.6 9.6",
    compare: "M5 2.5v5M2.5 5h5M8.5 11.5h5M12.5 2.5l-9 11",
    previous: "M10 3.5 5.5 8l4.5 4.5",
    next: "M6 3.5 10.5 8 6 12.5",
    theme: `${CIRCLE}M8 1.75v12.5M8 5h5.4M8 8h6.2M8 11h5.4`,
    create: "M8 3.5v9M3.5 8h9",
    update: "M2.5 9c1.2-3.2 3.3-3.2 5.5-1s4.3 2.2 5.5-1",
    delete: "M3.5 8h9",
};

/**
 * It says nothing to a screen reader, so it goes beside a word.
 * @param {keyof typeof PATHS} name
 */
export function icon(name) {
    return h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: PATHS[name] }));
}
