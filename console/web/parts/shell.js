// What is round every page: the navigation, word of an outage, and the time bar.

import { h } from "../core/dom.js";
import { mapAddress } from "../core/links.js";
import { askCatalog } from "../core/questions.js";
import { address, go, here, param, segments } from "../core/router.js";
import { icon } from "./icons.js";
import { select } from "./labels.js";
import { timeBar } from "./timebar.js";

const THEME = "theme";

/** @type {Record<import("../core/api.js").Outage, [string, string]>} */
const OUTAGES = {
    cluster: ["The cluster is away.", "This is the last that was seen of it. The page catches up by itself."],
    console: ["The console has stopped.", "Run troupe console again, and open the address that it prints."],
    token: [
        "This page has no valid token.",
        "Open the address that troupe console printed. This page then catches up.",
    ],
};

/** The map that the navigation leads back to. */
let lastNamespace = "";

/** @param {Page} page */
export function shell(page) {
    const { data: catalog, failure } = askCatalog();
    const outage = failure?.outage && OUTAGES[failure.outage];
    document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
    return h(
        "div.shell",
        { "data-past": !!param("at") },
        h(
            "button.skip",
            { type: "button", onclick: () => document.querySelector("main")?.focus() },
            "Skip to the content",
        ),
        topBar(page, catalog),
        h(
            "div.outage",
            { role: "alert" },
            outage && h("p", null, icon("unwell"), h("strong", null, outage[0]), " ", outage[1]),
        ),
        h("main", { tabindex: -1 }, h("div.page", { key: segments().join("/") }, page.content)),
        timeBar(page, !outage),
    );
}

/**
 * @param {Page} page
 * @param {Catalog | undefined} catalog
 */
function topBar(page, catalog) {
    const { namespace } = page;
    const known = catalog?.namespaces ?? [];
    lastNamespace = namespace || lastNamespace;
    const usual = known.includes("default") ? "default" : (known[0] ?? "default");
    /** @type {[Page["section"], string][]} */
    const sections = [
        ["Home", address([])],
        ["Map", mapAddress(lastNamespace || usual)],
        ["Objects", address(["objects", "Pod"], { namespace })],
        ["Plan", address(["plan"], { namespace })],
        ["SQL", address(["sql"])],
    ];
    const links = sections.map(([name, href]) =>
        h("a", { href, "aria-current": name === page.section && "page" }, name),
    );
    // A namespace that is gone can still be looked at.
    const names = [...new Set([...known, namespace])].filter(Boolean).sort();
    /** @type {[string, string][]} */
    const options = [["", "All namespaces"], ...names.map((name) => /** @type {[string, string]} */ ([name, name]))];
    return h(
        "header.top",
        null,
        h("a.brand", { href: "/" }, h("img", { src: "/assets/logo.svg", alt: "", width: 24, height: 24 }), "Troupe"),
        h("nav", { "aria-label": "Pages" }, links),
        select("Namespace", namespace, options, (chosen) => go(inNamespace(chosen))),
        h("span.user", { title: "Whose rights these are" }, catalog?.user),
        h(
            "button.plain",
            { type: "button", "aria-label": "Switch between light and dark", onclick: switchTheme },
            icon("theme"),
        ),
    );
}

/**
 * The same page for another namespace, if it has one, and else that namespace's map.
 * @param {string} namespace
 */
function inNamespace(namespace) {
    const [first = "", , name] = segments();
    if (["objects", "plan", "compare"].includes(first) && !name) return here({ namespace, after: null });
    return namespace ? mapAddress(namespace) : address([]);
}

/** Going back to the system's theme follows the system again. */
function switchTheme() {
    const other = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
    const theme = localStorage.getItem(THEME) === other ? "" : other;
    localStorage.setItem(THEME, theme);
    document.documentElement.dataset.theme = theme;
}
