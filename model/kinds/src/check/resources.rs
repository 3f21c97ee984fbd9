//! The names and amounts of compute resources, in containers, nodes, quotas and limit ranges.

use troupe_model::Quantity;
use troupe_model::names::{Check, qualified_name};

use super::Field;
use super::formats::require;
use crate::edit::quantity;

pub const HUGE_PAGES: &str = "hugepages-";
const COMPUTE: &[&str] = &["cpu", "memory", "ephemeral-storage"];
const OBJECT_COUNTS: &[&str] = &[
    "configmaps",
    "persistentvolumeclaims",
    "pods",
    "replicationcontrollers",
    "resourcequotas",
    "secrets",
    "services",
    "services.loadbalancers",
    "services.nodeports",
];

fn is_native(name: &str) -> bool {
    !name.contains('/') || name.contains("kubernetes.io/")
}

/// A resource that a third party defines, such as `example.com/gpu`. It comes in whole units.
fn is_extended(name: &str) -> bool {
    !is_native(name) && !name.starts_with("requests.") && qualified_name(&format!("requests.{name}")).is_ok()
}

/// Whether a request may be less than its limit.
pub fn can_overcommit(name: &str) -> bool {
    is_native(name) && !name.starts_with(HUGE_PAGES)
}

/// Whether a quota can count it, though it has no domain.
pub fn is_standard_quota(name: &str) -> bool {
    let bare = name.strip_prefix("requests.").unwrap_or(name);
    COMPUTE.contains(&name.strip_prefix("limits.").unwrap_or(bare))
        || bare.starts_with(HUGE_PAGES)
        || name == "requests.storage"
        || OBJECT_COUNTS.contains(&name)
}

pub fn resource_name(name: &str) -> Check {
    qualified_name(name)?;
    let known = name.contains('/') || name == "storage" || is_standard_quota(name);
    require(known, "must be a standard resource type or fully qualified")
}

pub fn container_resource_name(name: &str) -> Check {
    resource_name(name)?;
    if name.contains('/') {
        require(is_native(name) || is_extended(name), "doesn't follow extended resource name standard")
    } else {
        require(COMPUTE.contains(&name) || name.starts_with(HUGE_PAGES), "must be a standard resource for containers")
    }
}

pub fn not_negative(amount: Field) {
    amount.invalid_if(quantity(amount.value).is_negative(), "must be greater than or equal to 0");
}

pub fn positive(amount: Field) {
    amount.invalid_if(quantity(amount.value) <= Quantity::default(), "must be greater than zero");
}

/// An amount of the resource `name`.
pub fn amount_of(name: &str, amount: Field) {
    not_negative(amount);
    let fractional = quantity(amount.value).millis() % 1000 != 0;
    amount.invalid_if(fractional && (OBJECT_COUNTS.contains(&name) || is_extended(name)), "must be an integer");
}

/// The `limits` and `requests` of a container or pod, whose resources' names must pass `name_check`.
pub fn requirements(resources: Field, name_check: impl Fn(&str, Field)) {
    let limits = resources.at("limits");
    let requests = resources.at("requests");
    let mut huge_pages = false;
    let mut compute = false;
    for (name, amount) in limits.entries().chain(requests.entries()) {
        name_check(name, amount);
        amount_of(name, amount);
        compute |= matches!(name, "cpu" | "memory");
        if let Some(size) = name.strip_prefix(HUGE_PAGES) {
            huge_pages = true;
            let page = size.parse().ok().filter(|page: &Quantity| page.is_whole() && page.units() > 0);
            let whole_pages = page.is_some_and(|page| quantity(amount.value).units() % page.units() == 0);
            amount
                .invalid_if(!whole_pages, format_args!("{} is not positive integer multiple of {name}", amount.text()));
        }
    }
    for (name, request) in requests.entries() {
        let limit = limits.key(name);
        let shown = requests.holding(request.value);
        let order = quantity(request.value).cmp(&quantity(limit.value));
        if !limit.is_set() {
            limits.missing_if(!can_overcommit(name), "Limit must be set for non overcommitable resources");
        } else if can_overcommit(name) {
            shown.invalid_if(
                order.is_gt(),
                format_args!("must be less than or equal to {name} limit of {}", limit.text()),
            );
        } else {
            shown.invalid_if(order.is_ne(), format_args!("must be equal to {name} limit of {}", limit.text()));
        }
    }
    resources.forbidden_if(huge_pages && !compute, "HugePages require cpu or memory");
}

pub fn container_requirements(resources: Field) {
    requirements(resources, |name, amount| {
        amount.text_is(name, container_resource_name);
    });
}

/// What running a sandbox costs. Its errors are those of a container's limits.
pub fn overhead(overhead: Field) {
    container_requirements(overhead.holding(&serde_json::json!({"limits": overhead.value})));
}

/// Warns of an amount of bytes that is not whole, which is most often `m` written for `M`.
pub fn warn_of_fractional_bytes(amount: Field) {
    if quantity(amount.value).millis() % 1000 != 0 {
        amount.warn(format_args!("fractional byte value {} is invalid, must be an integer", amount.value));
    }
}
