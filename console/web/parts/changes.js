// What people and their tools changed lately.

import { h } from "../core/dom.js";
import { who } from "../core/format.js";
import { ask } from "../core/questions.js";
import { param } from "../core/router.js";
import { icon } from "./icons.js";
import { objectLink, place, when } from "./labels.js";
import { answered, empty, panel } from "./states.js";

/** @type {Record<ChangeVerb, WriteVerb>} */
export const WRITE_VERBS = { created: "create", updated: "update", deleted: "delete" };

/** @param {string} namespace Empty for all. */
export function recentChanges(namespace) {
    const answer = ask("views/changes", { namespace, at: param("at") }, { every: 2000 });
    const list = (/** @type {RecentChange[]} */ changes) =>
        changes.length === 0
            ? empty("No changes", "The history has none by people or their tools that you may see.")
            : h(
                  "ul.rows",
                  null,
                  changes.map((change) => row(change, namespace)),
              );
    return panel("Changed lately", answered(answer, list));
}

/**
 * @param {RecentChange} change
 * @param {string} namespace
 */
function row(change, namespace) {
    const { revision, verb, object, summary, time } = change;
    const body = h(
        "div.body",
        null,
        h(
            "p",
            null,
            h("b", null, who(change)),
            ` ${verb} `,
            objectLink(object, { tab: "history" }),
            " ",
            place(object, namespace),
        ),
        summary && h("p.summary", { title: summary }, summary),
    );
    return h(
        "li",
        { key: revision },
        h("span.verb", { "data-tone": WRITE_VERBS[verb] }, icon(WRITE_VERBS[verb])),
        body,
        when(time),
    );
}
