// The address is all that a view is made from, so it can be shared, and Back works.

import { redraw } from "./loop.js";

/** Browsers refuse more than a few changes of the address a second, and a drag makes many. */
const REPLACE_DELAY_MS = 200;
/** These stay when a link leads to another page. */
const MOMENT = ["at", "span"];

let current = new URL(location.href);
/** @type {number | undefined} */
let replacing;

export function listen() {
    current = new URL(location.href);
    addEventListener("popstate", () => {
        clearTimeout(replacing);
        current = new URL(location.href);
        redraw();
    });
    addEventListener("click", (event) => {
        const link = event.target instanceof Element ? event.target.closest("a[href^='/']") : null;
        const isPlain = event.button === 0 && !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
        if (!(link instanceof HTMLAnchorElement) || !isPlain) return;
        event.preventDefault();
        go(link.href);
    });
}

/** The parts of the path. One that cannot be decoded is left as it is. */
export function segments() {
    const decoded = (/** @type {string} */ part) => new URLSearchParams(`_=${part.replaceAll("+", "%2B")}`).get("_");
    return current.pathname.split("/").flatMap((part) => decoded(part) || []);
}

/**
 * A parameter of the address, or `""`. One in the fragment never reaches a server, and may be long.
 * @param {string} name
 */
export function param(name) {
    return current.searchParams.get(name) ?? new URLSearchParams(current.hash.slice(1)).get(name) ?? "";
}

/** @param {Params} params */
export function queryString(params) {
    const given = Object.entries(params).filter(([, value]) => value !== null && value !== undefined && value !== "");
    const text = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
    return text && `?${text.replaceAll("%3A", ":")}`;
}

/**
 * The address of another page, at the same moment.
 * @param {string[]} path
 * @param {Params} [params]
 */
export function address(path, params) {
    const moment = Object.fromEntries(MOMENT.map((name) => [name, param(name)]));
    return `/${path.map(encodeURIComponent).join("/")}${queryString({ ...moment, ...params })}`;
}

/**
 * The address of this page, with some parameters changed.
 * @param {Params} changes
 */
export function here(changes) {
    return address(segments(), { ...Object.fromEntries(current.searchParams), ...changes }) + current.hash;
}

/** @param {string} href */
export function go(href) {
    const next = new URL(href, current);
    clearTimeout(replacing);
    if (location.href !== current.href) history.replaceState(null, "", current);
    if (next.href !== current.href) history.pushState(null, "", next);
    if (next.pathname !== current.pathname) {
        scrollTo(0, 0);
        document.querySelector("main")?.focus({ preventScroll: true });
    }
    current = next;
    redraw();
}

/**
 * The same without a step for Back, for a value that is being typed or dragged.
 * @param {string} href
 */
export function adjust(href) {
    current = new URL(href, current);
    clearTimeout(replacing);
    replacing = setTimeout(() => history.replaceState(null, "", current), REPLACE_DELAY_MS);
    redraw();
}
