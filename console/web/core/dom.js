// Pages describe their elements, and this brings the document in line. What has not changed is left alone, and so keeps
// its focus, its selection and its scroll position. A string only ever becomes a text node or an attribute's value.

const SVG_TAGS = new Set(["svg", "path"]);
/** Their attributes give only the first value. */
const PROPERTIES = new Set(["value", "checked"]);
const OWN_PROPS = new Set(["key", "drawn"]);

/** @typedef {{ view: View | string, node: Element | Text, children: Mounted[] }} Mounted */

/**
 * @param {string} selector A tag and its classes, such as `p.note.small`.
 * @param {Props | null} [props]
 * @param {Content[]} content
 * @returns {View}
 */
export function h(selector, props, ...content) {
    const [tag = "div", ...classes] = selector.split(".");
    const names = [...classes, props?.class].filter(Boolean).join(" ");
    return { tag, props: { ...props, class: names || null }, children: flatten(content) };
}

/**
 * @param {Content} content
 * @returns {(View | string)[]}
 */
function flatten(content) {
    if (Array.isArray(content)) return content.flatMap(flatten);
    if (content === null || content === undefined || content === false || content === "") return [];
    return [typeof content === "number" ? String(content) : content];
}

/**
 * Gives the function that draws into `root`.
 * @param {Element} root
 * @returns {(content: Content) => void}
 */
export function mount(root) {
    /** @type {Mounted[]} */
    let mounted = [];
    return (content) => {
        /** @type {(() => void)[]} */
        const afterwards = [];
        mounted = reconcile(root, mounted, flatten(content), afterwards);
        for (const call of afterwards) call();
    };
}

/**
 * Children are matched by their key, or else by their tag and first class, in order.
 * @param {View | string} view
 */
function identity(view) {
    return typeof view === "string" ? "" : `${view.tag} ${view.props.key ?? String(view.props.class).split(" ")[0]}`;
}

/**
 * @param {Element} parent
 * @param {Mounted[]} before
 * @param {(View | string)[]} views
 * @param {(() => void)[]} afterwards
 * @returns {Mounted[]}
 */
function reconcile(parent, before, views, afterwards) {
    /** @type {Map<string, Mounted[]>} */
    const spare = new Map();
    for (const child of before.toReversed()) {
        const id = identity(child.view);
        spare.get(id)?.push(child) ?? spare.set(id, [child]);
    }
    const after = views.map((view) => update(spare.get(identity(view))?.pop(), view, afterwards));
    for (const child of [...spare.values()].flat()) child.node.remove();
    let next = parent.firstChild;
    for (const { node } of after) {
        if (node === next) next = node.nextSibling;
        else parent.insertBefore(node, next);
    }
    return after;
}

/**
 * @param {Mounted | undefined} before
 * @param {View | string} view
 * @param {(() => void)[]} afterwards
 * @returns {Mounted}
 */
function update(before, view, afterwards) {
    if (typeof view === "string") {
        const node = before?.node ?? document.createTextNode(view);
        if (before && before.view !== view) node.textContent = view;
        return { view, node, children: [] };
    }
    const element = /** @type {HTMLElement} */ (before?.node ?? create(view.tag));
    // Children come first, since a select can take only a value that one of its options has.
    const children = reconcile(element, before?.children ?? [], view.children, afterwards);
    const old = typeof before?.view === "object" ? before.view.props : {};
    for (const name of Object.keys({ ...old, ...view.props })) {
        const isDue = old[name] !== view.props[name] || (name === "value" && view.tag === "select");
        if (isDue && !OWN_PROPS.has(name)) assign(element, name, view.props[name]);
    }
    const { drawn } = view.props;
    if (drawn) afterwards.push(() => drawn(element));
    return { view, node: element, children };
}

/** @param {string} tag */
export function create(tag) {
    return SVG_TAGS.has(tag)
        ? document.createElementNS("http://www.w3.org/2000/svg", tag)
        : document.createElement(tag);
}

/**
 * @param {HTMLElement} element
 * @param {string} name
 * @param {unknown} value
 */
function assign(element, name, value) {
    if (name === "vars") {
        for (const [variable, set] of Object.entries(value ?? {})) element.style.setProperty(`--${variable}`, set);
    } else if (name.startsWith("on") || PROPERTIES.has(name)) {
        Reflect.set(element, name, value ?? null);
    } else if (value === null || value === undefined || value === false) {
        element.removeAttribute(name);
    } else {
        element.setAttribute(name, value === true ? "" : String(value));
    }
}
