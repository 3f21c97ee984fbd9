// A rewind: the difference that it would make, and the confirmation. It is the one page that writes.

import { call, Failure } from "../core/api.js";
import { h } from "../core/dom.js";
import { clock, counted, sentence } from "../core/format.js";
import { mapAddress, objectAddress, rewindAddress } from "../core/links.js";
import { keep, redraw } from "../core/loop.js";
import { ask, askAgain } from "../core/questions.js";
import { param } from "../core/router.js";
import { changeList } from "../parts/diff.js";
import { icon } from "../parts/icons.js";
import { objectLink } from "../parts/labels.js";
import { answered, empty, heading, note, panel, state } from "../parts/states.js";

/** @type {Record<WriteVerb, string>} */
const DEEDS = { create: "is restored", update: "is changed back", delete: "is deleted" };

/** @typedef {{ isBusy: boolean, done?: Rewind, failure?: Failure }} Attempt */

/**
 * @param {string} kind
 * @param {string} name
 * @returns {Page}
 */
export function rewindPage(kind, name) {
    const target = { kind, namespace: param("namespace"), name };
    // The time bar chooses another moment.
    const at = param("at");
    const revision = at ? "" : param("revision");
    const word = kind.split(".")[0];
    const namespace = word === "Namespace" ? name : target.namespace;
    const back = namespace ? mapAddress(namespace, { at: null }) : objectAddress(target, { at: null });
    /** @type {Attempt} */
    const attempt = keep(`attempt ${JSON.stringify([target, at, revision])}`, () => ({ isBusy: false }));
    const moment = at ? `To ${clock(at)}` : revision ? `To revision ${revision}` : "To just before its last change";
    const preview = () => {
        // It is asked once, since what is confirmed must be what was read.
        const answer = ask("rewind", { ...target, revision, at }, { every: Infinity });
        const isReady = !answer.isStale && !attempt.isBusy;
        return answered(answer, (rewind) =>
            proposal(rewind, back, isReady && (() => confirm(attempt, target, rewind))),
        );
    };
    const content = [
        heading(`Rewind ${word} ${name}`, { above: moment }),
        h(
            "div.outcome",
            { role: "status" },
            attempt.done && outcome(attempt.done, target, back),
            attempt.failure && refusal(attempt.failure),
        ),
        attempt.done ? panel("What was written", writes(attempt.done)) : panel("What it would write", preview()),
    ];
    return { title: `Rewind ${name}`, section: null, namespace, content };
}

/** @param {Rewind} rewind */
function writes({ changes, notes }) {
    const list = changeList(
        changes.map(({ verb, object, diff }) => ({ verb, title: [objectLink(object), ` ${DEEDS[verb]}`], diff })),
    );
    return [list, notes.map((text) => note(text, "unwell"))];
}

/**
 * @param {Rewind} rewind
 * @param {string} back
 * @param {(() => void) | false} carryOut Unless it cannot be confirmed just now.
 */
function proposal(rewind, back, carryOut) {
    const cancel = h("a.button", { href: back }, "Cancel");
    if (rewind.changes.length === 0)
        return [empty("There is nothing to change", "It is as it was then."), writes(rewind)];
    const label = `Rewind ${counted(rewind.changes.length, "object")}`;
    const button = h(
        "button.button.primary",
        { type: "button", "aria-disabled": String(!carryOut), onclick: carryOut || undefined },
        icon("rewind"),
        label,
    );
    return [
        writes(rewind),
        h("div.pager", null, h("span", null, "The writes are your own, and can be rewound in turn."), cancel, button),
    ];
}

/**
 * @param {Attempt} attempt
 * @param {Target} target
 * @param {Rewind} shown
 */
async function confirm(attempt, target, { revision, fingerprint }) {
    if (attempt.isBusy) return;
    Object.assign(attempt, { isBusy: true, failure: undefined });
    redraw();
    try {
        attempt.done = await (await call("rewind", { ...target, revision, fingerprint }, { body: "" })).json();
    } catch (error) {
        attempt.failure = Failure.of(error);
    }
    attempt.isBusy = false;
    askAgain("rewind");
}

/**
 * @param {Rewind} done
 * @param {Target} target
 * @param {string} back
 */
function outcome({ undo }, target, back) {
    const actions = h(
        "div.actions",
        null,
        undo !== undefined && h("a.button", { href: rewindAddress(target, { revision: undo }) }, "Undo the rewind"),
        h("a.button.primary", { href: back }, "See it now"),
    );
    return h("div.panel", null, state("well", "Rewound", undefined, actions));
}

/** @param {Failure} failure */
function refusal({ message, outage }) {
    const title = outage ? "The rewind may have been cut off" : "The rewind was refused";
    return h("div.panel.alarm", null, state("unwell", title, `${sentence(message)} Below is what remains to be done.`));
}
