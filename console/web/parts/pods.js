// A workload's pods, on their nodes.

import { h } from "../core/dom.js";
import { objectAddress } from "../core/links.js";
import { icon } from "./icons.js";
import { HEALTH_WORDS } from "./labels.js";

/** With more pods than this, they are drawn without their names. */
const MAX_NAMED = 16;

/**
 * @param {MapItem} workload
 * @param {Highlights} highlights
 */
export function podsOnNodes(workload, highlights) {
    const { pods } = workload;
    if (pods.length === 0) return null;
    const nodes = [...new Set(pods.map((pod) => pod.node ?? ""))].sort((one, other) =>
        one.localeCompare(other, "en", { numeric: true }),
    );
    const box = (/** @type {string} */ node) => {
        const name = node
            ? h("a.on", { href: objectAddress({ kind: "Node", namespace: "", name: node }) }, node)
            : h("span.on", null, "No node");
        const fate = highlights.node?.name === node && highlights.node.fate;
        const here = pods.filter((pod) => (pod.node ?? "") === node);
        return h(
            "div.node",
            { key: node, "data-leaving": !!fate },
            h("div.line", null, name, fate && h("small", null, fate)),
            h(
                "div.pods",
                null,
                here.map((pod) => chip(pod, workload)),
            ),
        );
    };
    return h("div.nodes", { "data-dense": pods.length > MAX_NAMED }, nodes.map(box));
}

/**
 * @param {MapPod} pod
 * @param {MapItem} workload
 */
function chip({ name, health, message, isOutdated, fate }, { object, pods }) {
    const state = [fate?.word ?? HEALTH_WORDS[health].toLowerCase(), isOutdated && "of an earlier version", message];
    const label = `Pod ${name}: ${state.filter(Boolean).join(", ")}`;
    const isNew = fate?.verb === "create";
    const shown = isNew
        ? "new"
        : name.length > 12 || name === object.name
          ? name.slice(name.lastIndexOf("-") + 1)
          : name;
    const props = {
        key: name,
        href: !isNew && objectAddress({ kind: "Pod", namespace: object.namespace ?? "", name }),
        role: isNew && "img",
        title: label,
        "aria-label": label,
        "data-tone": fate && health !== "unwell" ? fate.verb : health,
        "data-fate": fate?.verb,
        "data-outdated": isOutdated,
    };
    const words = [h("span", null, shown), isOutdated && !fate && h("small", null, "old")];
    return h(isNew ? "span.pod" : "a.pod", props, icon(fate?.verb ?? health), pods.length <= MAX_NAMED && words);
}
