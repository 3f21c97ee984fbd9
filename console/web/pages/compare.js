// What differs between two moments.

import { h } from "../core/dom.js";
import { clock, counted, microseconds } from "../core/format.js";
import { mapAddress, rewindAddress } from "../core/links.js";
import { ask } from "../core/questions.js";
import { address, param } from "../core/router.js";
import { changeList } from "../parts/diff.js";
import { icon } from "../parts/icons.js";
import { objectLink, place } from "../parts/labels.js";
import { answered, confinement, empty, heading, note, omissions, panel } from "../parts/states.js";

/** @type {Record<NetChange["outcome"], WriteVerb>} */
const VERBS = { created: "create", changed: "update", replaced: "update", deleted: "delete" };

/** @returns {Page} */
export function comparePage() {
    const namespace = param("namespace");
    // One handle can be dragged past the other.
    const isSwapped = microseconds(param("from")) > microseconds(param("at"));
    const [from, at] = isSwapped ? [param("at"), param("from")] : [param("from"), param("at")];
    const moment = (/** @type {Timestamp} */ at) =>
        h("a", { href: namespace ? mapAddress(namespace, { at }) : address([], { at }) }, at ? clock(at) : "now");
    const rewind = rewindAddress({ kind: "Namespace", namespace: "", name: namespace }, { at: from });
    const content = from
        ? [
              heading(["From ", moment(from), " to ", moment(at)], {
                  above: `What differs in ${namespace || "the cluster"}`,
                  actions: namespace && h("a.button", { href: rewind }, icon("rewind"), `Rewind to ${clock(from)}`),
              }),
              answered(ask("views/comparison", { namespace, from, at }, { every: 2000 }), (found) =>
                  differences(found, namespace, from),
              ),
          ]
        : [heading("What differs"), empty("Choose two moments", "Drag the handles of the time bar.")];
    return { title: "What differs", section: null, namespace, content };
}

/**
 * @param {Comparison} comparison
 * @param {string} namespace
 * @param {Timestamp} from
 */
function differences({ frame, changes, omitted, isConfined }, namespace, from) {
    const list = (/** @type {NetChange[]} */ changes, /** @type {number | undefined} */ shown = undefined) =>
        changeList(
            changes.map(({ outcome, object, diff }) => {
                // What is gone can be seen only as it was.
                const link = objectLink(object, outcome === "deleted" ? { at: from } : {});
                const isOpaque = object.kind === "Secret" && outcome === "changed" && diff.length === 0;
                const title = [
                    link,
                    ` was ${outcome}`,
                    isOpaque && ". Its values are never shown",
                    " ",
                    place(object, namespace),
                ];
                return { verb: VERBS[outcome], title, diff };
            }),
            shown,
        );
    const asked = changes.filter((change) => !change.isEffect);
    const effects = changes.filter((change) => change.isEffect);
    return [
        confinement(isConfined),
        omissions({ ...frame, at: null }),
        panel(
            "What was asked for",
            asked.length > 0
                ? list(asked)
                : empty("No difference", "Drag the handles of the time bar to choose other moments."),
        ),
        effects.length > 0 && panel("What followed", list(effects, 0)),
        omitted > 0 &&
            note(`And ${counted(omitted, "more object")}. Choose moments that are closer, or one namespace.`),
    ];
}
