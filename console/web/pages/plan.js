// What would follow from a manifest, a drain or a lost node. Nothing is written.

import { h } from "../core/dom.js";
import { counted } from "../core/format.js";
import { ask, askAgain, askCatalog } from "../core/questions.js";
import { address, go, param } from "../core/router.js";
import { verdicts } from "../parts/diagnosis.js";
import { changeList } from "../parts/diff.js";
import { forecast } from "../parts/forecast.js";
import { badge, place, sign } from "../parts/labels.js";
import { isBlank, namespaceMap } from "../parts/map.js";
import { answered, empty, heading, note, panel } from "../parts/states.js";

const MAX_MAPS = 4;
const MAX_ROWS = 100;
/** @type {Record<WriteVerb, string>} */
const DEEDS = { create: "would be created", update: "would be changed", delete: "would be deleted" };

/** A manifest is in the address, to be shared, unless it may hold a Secret. Then it is here, and the address has its number. */
/** @type {string[]} */
const privateManifests = [];

/** @returns {Page} */
export function planPage() {
    const [namespace, drain, lose] = [param("namespace"), param("drain"), param("lose")];
    const manifest = param("manifest") || (privateManifests[Number.parseInt(param("private"), 10)] ?? "");
    const known = askCatalog().data?.namespaces;
    const home = namespace || (known?.includes("default") === false ? known[0] : undefined) || "default";
    const proposal = {
        namespace: home,
        manifests: manifest ? [{ name: "the manifest", text: manifest }] : [],
        drain: drain ? [drain] : [],
        lose: lose ? [lose] : [],
    };
    const isAsked = !!(manifest || drain || lose);
    const answer = isAsked ? ask("plan", {}, { body: JSON.stringify(proposal), every: Infinity }) : undefined;
    const count = answer?.data?.problems.length;
    const content = [
        heading("Plan", {
            above: "What would follow, with nothing written",
            beside: !!count && badge("unwell", counted(count, "problem")),
        }),
        param("at") && note("A plan starts from the present, wherever the time bar stands."),
        h("div.columns.even", null, manifestForm(manifest, namespace, home), nodeForm(drain || lose, namespace)),
        answer &&
            answered(answer, (plan) =>
                outcome(plan, { node: { name: drain || lose, fate: drain ? "drained" : "lost" } }),
            ),
    ];
    return { title: "Plan", section: "Plan", namespace, content };
}

/**
 * @param {(fields: FormData) => string} addressFor
 * @param {Content[]} content
 */
function form(addressFor, ...content) {
    /** @type {Props["onsubmit"]} */
    const onsubmit = (event) => {
        event.preventDefault();
        go(addressFor(new FormData(event.target, event.submitter)));
        askAgain("plan");
        askAgain("views/map");
    };
    return h("form.form", { onsubmit }, content);
}

/**
 * @param {string} value
 * @param {string} namespace
 * @param {string} home
 */
function manifestForm(value, namespace, home) {
    const addressFor = (/** @type {FormData} */ fields) => {
        const manifest = String(fields.get("manifest"));
        const kept = /Secret\b/.test(manifest)
            ? { private: String(privateManifests.push(manifest) - 1) }
            : { manifest };
        return `${address(["plan"], { namespace })}#${new URLSearchParams(Object.entries(kept))}`;
    };
    const box = h("textarea", {
        name: "manifest",
        "aria-label": "Manifest",
        rows: 4,
        required: true,
        spellcheck: "false",
        placeholder: "Paste YAML or JSON",
        value,
    });
    const footer = h(
        "div.line",
        null,
        h("span.facts", null, `Objects that name no namespace go in ${home}.`),
        h("button.button.primary", { type: "submit" }, "Plan it"),
    );
    return panel("Apply a manifest", form(addressFor, box, footer));
}

/**
 * @param {string} value
 * @param {string} namespace
 */
function nodeForm(value, namespace) {
    const answer = ask("views/list", { kind: "Node" }, { every: 10_000 });
    const addressFor = (/** @type {FormData} */ fields) =>
        address(["plan"], { namespace, [String(fields.get("fate"))]: String(fields.get("node")) });
    const button = (/** @type {string} */ value, /** @type {string} */ text) =>
        h("button.button", { type: "submit", name: "fate", value }, text);
    const chooser = (/** @type {Listing} */ { rows, next }) => {
        if (rows.length === 0) return empty("No nodes");
        const options = rows.map(({ object }) => h("option", { key: object.name, value: object.name }, object.name));
        const props = { name: "node", "aria-label": "Node", required: true, value: value || rows[0]?.object.name };
        // With more nodes than one page has, any name can be typed.
        const field = next
            ? [h("input", { ...props, list: "nodes" }), h("datalist", { id: "nodes" }, options)]
            : h("select", props, options);
        const words = "A drain evicts its pods, as far as their budgets allow. A lost node takes them with it.";
        return form(
            addressFor,
            h("p.facts", null, words),
            h("div.actions", null, field, button("drain", "Drain it"), button("lose", "Lose it")),
        );
    };
    return panel("Take a node away", answered(answer, chooser));
}

/**
 * @param {Plan} plan
 * @param {Highlights} highlights
 */
function outcome(plan, highlights) {
    const { changes, problems, notes, hidden } = plan;
    const namespaces = [...new Set([...problems, ...changes].flatMap((it) => it.namespace || []))];
    const calm = changes.length + hidden > 0 ? "It would settle with no problem." : "Nothing would change.";
    const rows =
        problems.length > 0
            ? problems.slice(0, MAX_ROWS).map(problemRow)
            : h("li", null, sign("well"), h("b", null, calm));
    return [
        h(
            "section.panel",
            { class: problems.length > 0 && "alarm", "aria-label": "Outcome" },
            h("ul.rows", null, rows),
            notes.map((text) => note(text)),
        ),
        namespaces.slice(0, MAX_MAPS).map((namespace) => afterwards(plan, namespace, highlights)),
        namespaces.length > MAX_MAPS &&
            note(`It also reaches ${counted(namespaces.length - MAX_MAPS, "more namespace")}.`),
        changes.length > 0 &&
            panel("Every change", [
                changeList(changes.slice(0, MAX_ROWS).map(changeRow)),
                changes.length > MAX_ROWS && note(`And ${counted(changes.length - MAX_ROWS, "more change")}.`),
            ]),
        hidden > 0 && note(`Hidden from you: ${counted(hidden, "more change")}.`, "hidden"),
    ];
}

/**
 * What a plan names may never exist, so it is no link.
 * @param {Subject} object
 */
function named({ kind, name }) {
    return h("b.object", null, h("span.kind", null, kind), name && ` ${name}`);
}

/** @param {PlannedProblem} problem */
function problemRow(problem) {
    return h(
        "li",
        null,
        sign("unwell"),
        h(
            "div.body",
            null,
            h("p", null, named(problem), ` ${problem.message}. `, place(problem, "")),
            verdicts(problem.nodes ?? []),
        ),
    );
}

/** @param {PlannedChange} change */
function changeRow(change) {
    const { verb, disruption, node, diff } = change;
    const deed = disruption ? `would be ${disruption}` : DEEDS[verb];
    return { verb, title: [named(change), ` ${deed}`, node && ` on ${node}`, " ", place(change, "")], diff };
}

/**
 * @param {Plan} plan
 * @param {string} namespace
 * @param {Highlights} highlights
 */
function afterwards(plan, namespace, highlights) {
    // A namespace that is new, or hidden, has no map to lay the plan over.
    const { data, failure } = ask("views/map", { namespace }, { every: Infinity });
    const map = forecast(data, plan, namespace);
    if ((!data && !failure) || isBlank(map)) return null;
    const title = `${namespace} afterwards`;
    return h(
        "section.panel.canvas",
        { key: title, "aria-label": title },
        h("header", null, h("h2", null, title)),
        namespaceMap(map, highlights),
    );
}
