// SQL, with the manual's queries at hand.

import { h } from "../core/dom.js";
import { clock, counted } from "../core/format.js";
import { ask, askAgain, askCatalog } from "../core/questions.js";
import { go, here, param } from "../core/router.js";
import { table } from "../parts/labels.js";
import { answered, empty, heading, hidden, note, panel } from "../parts/states.js";

/** @returns {Page} */
export function sqlPage() {
    const refusal =
        "RBAC does not apply inside SQL, so it needs the right to /troupe/v1/sql/login, which cluster-admin has.";
    const content = [
        heading("SQL", { above: "The cluster and its history, as read-only views" }),
        answered(askCatalog(), (catalog) => (catalog.mayQuery ? workbench() : h("div.panel", null, hidden(refusal)))),
    ];
    return { title: "SQL", section: "SQL", namespace: "", content };
}

function workbench() {
    const query = param("query");
    const results = query
        ? answered(ask("sql/query", {}, { body: query, every: Infinity }), rows)
        : empty("No query yet", "Write one, or choose one of the manual's.");
    const examples = answered(ask("queries", {}, { every: Infinity }), (queries) =>
        h(
            "ul.examples",
            null,
            queries.map(({ question, text }) =>
                h(
                    "li",
                    null,
                    h("a", { href: here({ query: text }), "aria-current": text === query && "true" }, question),
                ),
            ),
        ),
    );
    return [
        pastHint(),
        h(
            "div.columns.wide",
            null,
            h("div.stack", null, editor(query), panel("Result", results)),
            panel("From the manual", examples),
        ),
    ];
}

function pastHint() {
    const at = Date.parse(param("at"));
    if (Number.isNaN(at)) return null;
    const query = `SELECT kind, namespace, name FROM objects_at('${new Date(at).toISOString()}') WHERE resource <> 'events';`;
    return note(
        [
            "The views show the present. ",
            h("a", { href: here({ query }) }, `Query the objects as they were at ${clock(at)}.`),
        ],
        "clock",
    );
}

/** @param {string} value */
function editor(value) {
    /** @type {Props["onsubmit"]} */
    const onsubmit = (event) => {
        event.preventDefault();
        go(here({ query: String(new FormData(event.target).get("query")) }));
        askAgain("sql/query");
    };
    /** @type {Props["onkeydown"]} */
    const onkeydown = (event) =>
        event.key === "Enter" && (event.ctrlKey || event.metaKey) && event.target.form?.requestSubmit();
    const placeholder = "SELECT name, node_name, phase FROM pods";
    const box = h("textarea", {
        name: "query",
        "aria-label": "Query",
        rows: 6,
        required: true,
        spellcheck: "false",
        placeholder,
        value,
        onkeydown,
    });
    const footer = h(
        "div.line",
        null,
        h("span.facts", null, "One statement. Ctrl+Enter runs it."),
        h("button.button.primary", { type: "submit" }, "Run"),
    );
    return h("div.panel", null, h("form.form", { onsubmit }, box, footer));
}

/** @param {QueryResult} result */
function rows({ columns, rows, isCut }) {
    if (rows.length === 0) return empty("No rows");
    const lines = rows.map((row) => ({
        cells: row.map((cell) => (cell === null ? h("i.facts", null, "null") : h("span.prose", null, cell))),
    }));
    const count = counted(rows.length, "row");
    return [
        table("Rows", columns, lines),
        note(isCut ? `The first ${count}. For all of them, use troupe sql.` : count),
    ];
}
