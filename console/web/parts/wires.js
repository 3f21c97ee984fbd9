// The lines between a map's cards. They are drawn last, from where the browser has put the cards.

import { create } from "../core/dom.js";

/** A wire meets a card at the height of its name. */
const ANCHOR_PX = 26;

/**
 * @param {HTMLElement} map
 * @param {Map<string, MapItem>} items
 */
export function drawWires(map, items) {
    const origin = map.getBoundingClientRect();
    const cards = [...map.querySelectorAll(".card")];
    const boxes = new Map(cards.map((card) => [card.getAttribute("data-id"), card.getBoundingClientRect()]));
    const wires = [...items.values()].flatMap((item) =>
        item.leadsTo.flatMap((id) => {
            const from = boxes.get(item.id);
            const to = boxes.get(id);
            if (!from || !to) return [];
            const [x1, x2] = [from.right - origin.left, to.left - origin.left];
            const [y1, y2] = [from.top - origin.top + ANCHOR_PX, to.top - origin.top + ANCHOR_PX];
            const middle = (x1 + x2) / 2;
            const wire = create("path");
            wire.setAttribute(
                "d",
                `M${x1} ${y1}C${middle} ${y1} ${middle} ${y2} ${x2 - 6} ${y2}H${x2}m-5 -3.5l5 3.5l-5 3.5`,
            );
            wire.setAttribute("data-tone", items.get(id)?.health ?? "");
            return wire;
        }),
    );
    map.querySelector(".wires")?.replaceChildren(...wires);
}
