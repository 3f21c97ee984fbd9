// What stands in for content: while it loads, when there is none, when it failed, and when it is hidden.

import { h } from "../core/dom.js";
import { sentence } from "../core/format.js";
import { here } from "../core/router.js";
import { icon } from "./icons.js";

const LIST = new Intl.ListFormat("en");

/**
 * @template T
 * @param {import("../core/questions.js").Answer<T>} answer
 * @param {(data: T) => Content} draw
 */
export function answered({ data, failure, isStale }, draw) {
    const content = data !== undefined ? draw(data) : failure ? failed(failure) : loading();
    return h("div.answer", { "aria-busy": String(isStale) }, content);
}

function loading() {
    return h("div.skeleton", { role: "status" }, h("span.unseen", null, "Loading"), h("i"), h("i"), h("i"));
}

/** @param {import("../core/api.js").Failure} failure */
export function failed({ code, isPassing, message }) {
    if (isPassing) return state("clock", "Waiting for an answer", `${sentence(message)} This fills in by itself.`);
    if (code === 403) return hidden(sentence(message));
    if (code === 404) return state("missing", "Not found", sentence(message));
    if (code !== 410) return state("unwell", "That did not work", sentence(message));
    const back = h("a.button", { href: here({ at: null }) }, "Back to now");
    return state("clock", "The history does not have this", sentence(message), back);
}

/** @param {string} why */
export function hidden(why) {
    return state("hidden", "Hidden from you", why);
}

/**
 * @param {string} title
 * @param {string} [detail]
 * @param {Content} [action]
 */
export function empty(title, detail, action) {
    return state("note", title, detail, action);
}

/**
 * @param {Parameters<typeof icon>[0]} picture
 * @param {string} title
 * @param {string} [detail]
 * @param {Content} [action]
 */
export function state(picture, title, detail, action) {
    const parts = [icon(picture), h("strong", null, title), detail && h("p", null, detail), action];
    return h("div.state", { "data-tone": picture }, parts);
}

/**
 * @param {Content} text
 * @param {Parameters<typeof icon>[0]} [picture]
 */
export function note(text, picture = "note") {
    return h("p.note", null, icon(picture), h("span", null, text));
}

/** @param {boolean | undefined} isConfined */
export function confinement(isConfined) {
    return (
        isConfined &&
        note("You see the namespaces in which you have the right. Any others are hidden from you.", "hidden")
    );
}

/**
 * What a view leaves out.
 * @param {Frame} frame
 */
export function omissions({ at, hidden, gaps }) {
    const why = at ? " Past values are only for those who may update them." : "";
    return [
        hidden.length > 0 && note(`Hidden from you: ${LIST.format(hidden)}.${why}`, "hidden"),
        gaps.map((gap) => note(gap)),
    ];
}

/**
 * @param {Content} title
 * @param {{ above?: Content, beside?: Content, actions?: Content }} [parts]
 */
export function heading(title, { above, beside, actions } = {}) {
    const names = h(
        "div.names",
        null,
        above && h("p.eyebrow", null, above),
        h("div.title", null, h("h1", null, title), beside),
    );
    return h("div.heading", null, names, actions && h("div.actions", null, actions));
}

/**
 * @param {string} title
 * @param {Content} content
 * @param {Content} [aside]
 */
export function panel(title, content, aside) {
    return h(
        "section.panel",
        { key: title, "aria-label": title },
        h("header", null, h("h2", null, title), aside),
        content,
    );
}
