// One object: its diagnosis and its causes, its history, its Events, its YAML, and a pod's logs.

import { h } from "../core/dom.js";
import { clock, counted } from "../core/format.js";
import { kindOf, mapAddress, objectAddress } from "../core/links.js";
import { ask, askCatalog } from "../core/questions.js";
import { address, param } from "../core/router.js";
import { diagnosis } from "../parts/diagnosis.js";
import { objectHistory } from "../parts/history.js";
import { badge, objectLink, sign, when } from "../parts/labels.js";
import { podLog } from "../parts/log.js";
import { answered, empty, heading, hidden, note, omissions, panel } from "../parts/states.js";
import { waterfall } from "../parts/waterfall.js";

/** @typedef {import("../core/questions.js").Answer<Description>} Described */

/**
 * @param {string} kind
 * @param {string} name
 * @returns {Page}
 */
export function objectPage(kind, name) {
    const at = param("at");
    const asked = { kind, namespace: param("namespace"), name };
    const answer = ask("views/object", { ...asked, at });
    const { data, failure } = answer;
    const word = data?.object.kind ?? kind.split(".")[0] ?? kind;
    const kinds = askCatalog().data?.kinds;
    const isCrdGone = data && kinds?.every((known) => kindOf(known) !== kindOf(data.object));
    const target = isCrdGone ? { ...asked, kind: data.resource } : asked;
    // An owner's address has the namespace of what it owns, though it may have none itself.
    const isHomeless = kinds?.some((known) => kindOf(known) === kind && !known.namespaced);
    const namespace = word === "Namespace" ? name : isHomeless ? "" : target.namespace;

    /** @type {[string, string, () => Content][]} */
    const tabs = [
        ["", "Why", () => why(target, answer)],
        ["history", "History", () => objectHistory(target)],
        ["events", "Events", () => panel("Events", answered(answer, events))],
        ["yaml", "YAML", () => panel("YAML", answered(answer, yaml))],
    ];
    if (word === "Pod")
        tabs.push([
            "logs",
            "Logs",
            () =>
                data
                    ? podLog(target, data.containers)
                    : panel(
                          "Logs",
                          answered(answer, () => null),
                      ),
        ]);
    const chosen = tabs.find(([tab]) => tab === param("tab")) ?? tabs[0];
    const links = tabs.map(([tab, title]) =>
        h("a", { href: objectAddress(asked, { tab }), "aria-current": tab === chosen?.[0] && "page" }, title),
    );

    const above = [
        namespace && [h("a", { href: mapAddress(namespace) }, namespace), " / "],
        h("a", { href: address(["objects", kind], { namespace }) }, word),
        at && ` at ${clock(at)}`,
    ];
    const beside = data
        ? badge(data.health)
        : failure?.code === 404 && badge("idle", at ? "Did not exist then" : "Does not exist");
    const plan = (/** @type {string} */ text, /** @type {Params} */ params) =>
        h("a.button", { href: address(["plan"], { ...params, at: null }) }, text);
    const actions = word === "Node" && [
        h("a.button", { href: address(["objects", "Pod"], { search: name }) }, "Its pods"),
        plan("Plan a drain", { drain: name }),
        plan("Plan its loss", { lose: name }),
    ];
    const content = [
        heading(name, { above, beside, actions }),
        data && [omissions(data.frame), summary(data)],
        h("nav.tabs", { "aria-label": "About this object" }, links),
        chosen?.[2](),
    ];
    return { title: `${word} ${name}`, section: "Objects", namespace, rewinds: target, content };
}

/** @param {Description} description */
function summary({ facts, labels, owners }) {
    const fact = (/** @type {string} */ name, /** @type {Content} */ value) =>
        h("div", { key: name }, h("dt", null, name), h("dd", null, value));
    const tags = Object.entries(labels).map(([name, value]) => h("span.tag", null, `${name}=${value}`));
    return h(
        "dl.summary-list",
        null,
        facts.filter(([name]) => name !== "Labels").map(([name, value]) => fact(name, value)),
        owners.length > 0 &&
            fact(
                "Owned by",
                owners.map((owner) => objectLink(owner)),
            ),
        tags.length > 0 && fact("Labels", tags),
    );
}

/**
 * @param {Target} target
 * @param {Described} described
 */
function why(target, { data }) {
    const answer = ask("why", { ...target, at: param("at") }, { every: 2000 });
    return [
        panel("Diagnosis", answered(answer, diagnosis)),
        answer.data && panel("What led here", answered(answer, waterfall)),
        data && data.dependentCount > 0 && panel("What it owns", dependents(data)),
    ];
}

/** @param {Description} description */
function dependents({ dependents, dependentCount }) {
    const row = (/** @type {Rated} */ { object, health, message }) =>
        h(
            "li",
            { key: `${object.kind}/${object.name}` },
            sign(health),
            h("p.body", null, objectLink(object), message && ` ${message}.`),
        );
    const rest = dependentCount - dependents.length;
    return [h("ul.rows", null, dependents.map(row)), rest > 0 && note(`And ${counted(rest, "more object")}.`)];
}

/** @param {Description} description */
function events({ events }) {
    if (!events) return hidden("You may not see its Events.");
    if (events.length === 0) return empty("No Events", "They expire. The time bar shows earlier ones.");
    const rows = events.map(({ isWarning, reason, message, count, time }) => {
        const title = h("p", null, h("b", null, reason), " ", count > 1 && h("span.tag", null, `${count} times`));
        return h(
            "li",
            null,
            sign(isWarning ? "unwell" : "well"),
            h("div.body", null, title, h("p.message", null, message)),
            when(time),
        );
    });
    return h("ul.rows", null, rows);
}

/** @param {Description} description */
function yaml({ yaml, isRedacted }) {
    const line = (/** @type {string} */ text) => {
        const [, margin, key, rest] = /^(\s*(?:- )*)([\w./-]+:)(\s.*|)$/.exec(text) ?? [];
        return key ? [margin, h("b", null, key), `${rest}\n`] : `${text}\n`;
    };
    // A long text costs a browser far less as one piece.
    const text = yaml.length > 100_000 ? yaml : yaml.trimEnd().split("\n").map(line);
    return [
        isRedacted && note("A Secret's values and annotations never reach the console.", "hidden"),
        h("pre.code", { tabindex: 0, role: "group", "aria-label": "The object as YAML" }, text),
    ];
}
