// A chain of causes. Each bar runs from a change's cause to the change.

import { h } from "../core/dom.js";
import { clock, duration, microseconds, who } from "../core/format.js";
import { here } from "../core/router.js";
import { objectLink } from "./labels.js";
import { empty, note } from "./states.js";

/** A longer wait between two steps is drawn as this long, or a minute's backoff would squeeze the rest into a dot. */
const MAX_GAP_MS = 400;

/** @param {Explanation} explanation */
export function waterfall({ steps, abridged }) {
    const [first] = steps;
    if (!first) return empty("No causes", "The history has none that you may see.");
    const since = (/** @type {CausalStep} */ earlier, /** @type {CausalStep} */ step) =>
        Math.max(0, microseconds(step.time) - microseconds(earlier.time)) / 1000;
    const gaps = steps.map((step, index) => since(steps[index - 1] ?? step, step));
    /** @type {Map<number | null, number>} */
    const positions = new Map();
    let length = 0;
    for (const [index, step] of steps.entries()) {
        length += Math.min(gaps[index] ?? 0, MAX_GAP_MS);
        positions.set(step.revision, length);
    }
    const rows = steps.map((step) => {
        const end = positions.get(step.revision) ?? 0;
        const vars = { from: (positions.get(step.cause) ?? end) / (length || 1), to: end / (length || 1) };
        const delay = step.millisecondsAfterCause;
        return h(
            "li",
            { key: step.revision, "data-origin": step.cause === null },
            h(
                "a.offset",
                { href: here({ at: step.time }), title: `See the moment ${clock(step.time)}` },
                duration(since(first, step)),
            ),
            h("span.author", null, who(step)),
            h("p.deed", null, objectLink(step.object), " ", h("span", null, step.summary)),
            h("div.span", { vars }, h("i"), h("span", null, delay === null ? clock(step.time) : `+${duration(delay)}`)),
        );
    });
    return [
        h("ol.waterfall", null, rows),
        gaps.some((gap) => gap > MAX_GAP_MS) && note("Long waits are drawn shorter than they were."),
        abridged && note("There were more changes than one answer holds."),
    ];
}
