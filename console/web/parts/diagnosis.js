// What is wrong and why, and the way to undo it.

import { h } from "../core/dom.js";
import { clock } from "../core/format.js";
import { isSame, objectAddress, rewindAddress, targetOf } from "../core/links.js";
import { icon } from "./icons.js";
import { objectLink, place, sign, when } from "./labels.js";

/** A finding that begins so quotes what was reported, or a container's last lines. */
const QUOTE = /^ {2}(\| )?/;
const TIMES = /\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ/g;
const MAX_VERDICTS = 20;

/**
 * @param {Problem} problem
 * @param {string} namespace The page's.
 * @param {Explanation} [explanation] It adds a container's last lines, and the change to blame.
 */
export function problemRow(problem, namespace, explanation) {
    const { object, root, message, evidence, since } = problem;

    const quotes = explanation?.problem ? quoted(explanation.findings) : evidence.slice(0, 1);
    const body = h(
        "div.body",
        null,
        h("p", null, objectLink(object), ` ${message}.`),
        quotes.length > 0 && h("pre.quote", null, quotes.join("\n")),
        explanation?.culprit && blame(explanation.culprit),
        !explanation &&
            h(
                "p.meta",
                null,
                place(object, namespace),
                !isSame(root, object) && h("span", null, "Cause: ", objectLink(root)),
                when(since),
            ),
    );
    return h("li", { key: `${object.kind}/${object.namespace}/${object.name}` }, sign("unwell"), body);
}

/** @param {string[]} findings */
function quoted(findings) {
    return findings.filter((line) => QUOTE.test(line)).map((line) => line.replace(QUOTE, ""));
}

/**
 * The cluster writes its times in UTC, and the rest of the page has local ones.
 * @param {string} finding
 */
function localized(finding) {
    return finding.replace(TIMES, clock);
}

/** @param {NonNullable<Explanation["culprit"]>} culprit */
function blame({ object, revision, blame }) {
    const href = rewindAddress(targetOf(object), { revision: revision - 1 });
    return h(
        "div.blame",
        null,
        h("p", null, localized(blame)),
        h("a.button.primary", { href }, icon("rewind"), "Undo that change"),
    );
}

/** @param {Explanation} explanation */
export function diagnosis({ findings, problem, culprit, nodes }) {
    const [lead, ...rest] = findings.filter(
        (line) => !QUOTE.test(line) && line !== culprit?.blame && line !== culprit?.remedy,
    );
    const quotes = quoted(findings);
    return h(
        "div.diagnosis",
        null,
        h("p.lead", null, localized(lead ?? "")),
        quotes.length > 0 && h("pre.quote", null, quotes.join("\n")),
        verdicts(nodes),
        rest.map((finding) => h("p", null, localized(finding))),
        problem && leads(problem),
        culprit && blame(culprit),
    );
}

/** @param {Problem} problem */
function leads({ object, root }) {
    const logs = root.kind === "Pod" && h("a", { href: objectAddress(targetOf(root), { tab: "logs" }) }, "Its logs");
    return !isSame(root, object) && h("p.meta", null, h("span", null, "Cause: ", objectLink(root)), logs);
}

/**
 * Why each node refuses a pod.
 * @param {NodeFinding[]} nodes
 */
export function verdicts(nodes) {
    if (nodes.length === 0) return null;
    const rows = nodes
        .slice(0, MAX_VERDICTS)
        .map(({ node, objections }) => h("li", null, h("b", null, node), ` ${objections.join("; ") || "fits"}`));
    return h(
        "ul.verdicts",
        null,
        rows,
        nodes.length > MAX_VERDICTS && h("li", null, `and ${nodes.length - MAX_VERDICTS} more`),
    );
}
