// Chooses the page that the address names, and draws it.

import { adoptToken } from "./core/api.js";
import { mount } from "./core/dom.js";
import { redraw, run } from "./core/loop.js";
import { listen, segments } from "./core/router.js";
import { comparePage } from "./pages/compare.js";
import { homePage } from "./pages/home.js";
import { listPage } from "./pages/list.js";
import { namespacePage } from "./pages/namespace.js";
import { objectPage } from "./pages/object.js";
import { planPage } from "./pages/plan.js";
import { rewindPage } from "./pages/rewind.js";
import { sqlPage } from "./pages/sql.js";
import { shell } from "./parts/shell.js";
import { empty, heading } from "./parts/states.js";

/** @returns {Page} */
function choosePage() {
    const [first, second, third] = segments();
    if (!first) return homePage();
    if (first === "namespaces" && second) return namespacePage(second);
    if (first === "objects") return second && third ? objectPage(second, third) : listPage(second ?? "Pod");
    if (first === "rewind" && second && third) return rewindPage(second, third);
    if (first === "compare") return comparePage();
    if (first === "plan") return planPage();
    if (first === "sql") return sqlPage();
    const content = [heading("No such page"), empty("The console has no page at this address.")];
    return { title: "No such page", section: null, namespace: "", content };
}

adoptToken();
listen();
addEventListener("resize", redraw);
const draw = mount(document.getElementById("console") ?? document.body);
run(() => {
    const page = choosePage();
    document.title = `${page.title} · Troupe`;
    draw(shell(page));
});
