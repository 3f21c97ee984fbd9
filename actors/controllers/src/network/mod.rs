//! Controllers that say where a Service leads.

mod backends;
mod dns_service;
mod endpoint_slices;
mod endpoints;
mod ingress;
mod load_balancer;
mod mirroring;
mod slices;

use crate::framework::Controller;

pub const CONTROLLERS: &[Controller] = &[
    endpoint_slices::CONTROLLER,
    endpoints::CONTROLLER,
    mirroring::CONTROLLER,
    ingress::CONTROLLER,
    dns_service::CONTROLLER,
    load_balancer::controller::<load_balancer::NodeAddresses>(),
];
