// An object's changes as diffs with their authors, and the reads and ways in that are on record.

import { h } from "../core/dom.js";
import { clock, microseconds, who } from "../core/format.js";
import { rewindAddress } from "../core/links.js";
import { ask } from "../core/questions.js";
import { go, here, param } from "../core/router.js";
import { WRITE_VERBS } from "./changes.js";
import { diff } from "./diff.js";
import { icon } from "./icons.js";
import { answered, empty, note, panel } from "./states.js";

const PAGE_LENGTH = 200;

/** @param {Target} target */
export function objectHistory(target) {
    const answer = ask("history", { ...target, before: param("before"), limit: PAGE_LENGTH }, { every: 2000 });
    const withReports = !!param("all");
    /** @type {Props} */
    const box = {
        type: "checkbox",
        checked: withReports,
        onchange: (event) => go(here({ all: event.target.checked ? 1 : null })),
    };
    const list = (/** @type {ObjectHistory} */ { changes, accesses, keptSince }) => {
        const current = param("before") ? undefined : changes.find((edit) => !edit.isReport);
        const edits = changes
            .filter((edit) => withReports || !edit.isReport)
            .map((edit) => ({ time: edit.time, row: editRow(edit, target, edit === current) }));
        const visits = accesses.map((access) => ({ time: access.time, row: accessRow(access) }));
        const rows = [...edits, ...visits].sort((one, other) => microseconds(other.time) - microseconds(one.time));
        const oldest = changes.at(-1);
        const hasMore = oldest && (changes.length >= PAGE_LENGTH || oldest.verb !== "created");
        return [
            rows.length > 0
                ? h(
                      "ul.rows",
                      null,
                      rows.map(({ row }) => row),
                  )
                : empty(oldest ? "Only changes of status here" : "No earlier changes"),
            hasMore &&
                h("div.pager", null, h("a.button", { href: here({ before: oldest.revision }) }, "Earlier changes")),
            keptSince && !hasMore && note(`Changes before ${clock(keptSince)} may be gone.`),
        ];
    };
    return panel("History", answered(answer, list), h("label.check", null, h("input", box), "With changes of status"));
}

/**
 * @param {Edit} edit
 * @param {Target} target
 * @param {boolean} isCurrent
 */
function editRow(edit, target, isCurrent) {
    const { revision, time, verb } = edit;
    const at = param("at");
    const isLater = !!at && microseconds(time) > microseconds(at);
    const rewind = (/** @type {string} */ text, /** @type {number} */ revision) =>
        h("a.button.small", { href: rewindAddress(target, { revision }) }, icon("rewind"), text);
    const line = h(
        "div.line",
        null,
        h(
            "p",
            null,
            h("b", null, who(edit)),
            ` ${verb} it `,
            h("a", { href: here({ at: time }), title: "See that moment" }, clock(time)),
            " ",
            h("span.tag", null, `revision ${revision}`),
            " ",
            isLater && h("span.tag", null, "yet to come"),
        ),
        !edit.isReport &&
            h(
                "div.actions",
                null,
                verb !== "created" && rewind("Rewind to before", revision - 1),
                verb !== "deleted" && !isCurrent && rewind("Rewind to this", revision),
            ),
    );
    const body = h(
        "div.body",
        null,
        line,
        edit.diff
            ? diff(edit.diff.filter(({ path }) => path !== "metadata.generation"))
            : h("p.summary", null, "Its values are no longer kept."),
    );
    return h(
        "li",
        { key: revision },
        h("span.verb", { "data-tone": WRITE_VERBS[verb] }, icon(WRITE_VERBS[verb])),
        body,
    );
}

/** @param {AccessRecord} access */
function accessRow(access) {
    const line = h("p", null, h("b", null, who(access)), ` used ${access.verb} on it at ${clock(access.time)}`);
    const body = h("div.body", null, line, access.detail && h("p.summary", null, access.detail));
    return h("li", { key: access.time }, h("span.verb", { "data-tone": "idle" }, icon("note")), body);
}
