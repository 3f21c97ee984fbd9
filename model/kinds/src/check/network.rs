//! Addresses and ranges. Older fields take forms that are ambiguous, such as `010.0.0.1`, and warn of them.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use serde_json::Value;
use troupe_model::Json;
use troupe_model::field_error::Problem;
use troupe_model::names::{Check, dns_subdomain};

use super::Field;
use super::formats::require;

pub const PROTOCOLS: &[&str] = &["SCTP", "TCP", "UDP"];

/// Reads an address, taking leading zeros as decimal and an IPv4-mapped address as IPv4.
pub fn parse_ip(text: &str) -> Option<IpAddr> {
    let padded = || {
        let octets: Option<Vec<u8>> = text.split('.').map(decimal).collect();
        Some(Ipv4Addr::from(<[u8; 4]>::try_from(octets?).ok()?).into())
    };
    text.parse().ok().or_else(padded).map(|address: IpAddr| address.to_canonical())
}

pub fn parse_cidr(text: &str) -> Option<IpNet> {
    let (written, length) = text.split_once('/')?;
    let address = parse_ip(written)?;
    let mapped_bits = if address.is_ipv4() && written.contains(':') { 96 } else { 0 };
    IpNet::new(address, decimal(length)?.checked_sub(mapped_bits)?).ok()
}

fn decimal(digits: &str) -> Option<u8> {
    digits.parse().ok().filter(|_| !digits.starts_with('+'))
}

pub fn ip(text: &str) -> Check {
    require(parse_ip(text).is_some(), "must be a valid IP address, (e.g. 10.9.8.7 or 2001:db8::ffff)")
}

pub fn cidr(text: &str) -> Check {
    require(parse_cidr(text).is_some(), "must be a valid CIDR value, (e.g. 10.9.8.0/24 or 2001:db8::/64)")
}

/// An address that traffic from elsewhere can be sent to.
pub fn reachable_ip(text: &str) -> Check {
    let Some(address) = parse_ip(text) else { return ip(text) };
    let (link_local, local_multicast) = match address {
        IpAddr::V4(address) => (address.is_link_local(), matches!(address.octets(), [224, 0, 0, _])),
        IpAddr::V6(address) => (address.is_unicast_link_local(), address.segments()[0] & 0xff0f == 0xff02),
    };
    if address.is_unspecified() {
        return Err(format!("may not be unspecified ({text})"));
    }
    require(!address.is_loopback(), "may not be in the loopback range (127.0.0.0/8, ::1/128)")?;
    require(!link_local, "may not be in the link-local range (169.254.0.0/16, fe80::/10)")?;
    require(!local_multicast, "may not be in the link-local multicast range (224.0.0.0/24, ff02::/10)")
}

/// A DNS name that cannot be taken for an address.
pub fn host_name(text: &str) -> Check {
    require(parse_ip(text).is_none(), "must be a DNS name, not an IP address")?;
    dns_subdomain(text)
}

/// Whether the addresses are at most one of each family.
pub fn one_per_family(addresses: impl Iterator<Item = IpAddr>) -> bool {
    let (four, six) =
        addresses.fold((0, 0), |(four, six), ip| if ip.is_ipv4() { (four + 1, six) } else { (four, six + 1) });
    four <= 1 && six <= 1
}

/// A list of more than one of `what` must have one of each family.
pub fn dual_stack(list: Field, what: &str, address: impl Fn(&Value) -> Option<IpAddr>) {
    let addresses: Option<Vec<IpAddr>> = list.value.items().iter().map(address).collect();
    let list = list.when(list.size() > 1);
    let detail = format_args!("failed to check for dual stack: not every {what} is valid");
    list.when(addresses.is_none()).report(|path| path.error(Problem::Internal, None, detail));
    let is_dual = addresses.is_some_and(|addresses| one_per_family(addresses.into_iter()));
    list.invalid_if(!is_dual, format_args!("may specify no more than one {what} for each IP family"));
}

pub fn warn_of_ip(field: Field) {
    let text = field.text();
    let Some(address) = parse_ip(text) else { return };
    if text.parse() != Ok(address) {
        field.warn(format_args!(
            "non-standard IP address {text:?} will be considered invalid in a future Kubernetes release: use \"{address}\""
        ));
    } else if address.is_ipv6() && address.to_string() != text {
        field.warn(format_args!("IPv6 address {text:?} should be in RFC 5952 canonical format (\"{address}\")"));
    }
}

pub fn warn_of_cidr(field: Field) {
    let text = field.text();
    let Some(range) = parse_cidr(text) else { return };
    let network = range.trunc();
    if range != network {
        let host = IpNet::from(range.addr());
        field.warn(format_args!(
            "CIDR value {text:?} is ambiguous in this context (should be \"{network}\" or \"{host}\"?)"
        ));
    }
    match range {
        _ if range.to_string() == text => {}
        IpNet::V4(_) => field.warn(format_args!(
            "non-standard CIDR value {text:?} will be considered invalid in a future Kubernetes release: use \"{network}\""
        )),
        IpNet::V6(_) if range == network => {
            field.warn(format_args!("IPv6 CIDR value {text:?} should be in RFC 5952 canonical format (\"{range}\")"));
        }
        IpNet::V6(_) => {}
    }
}
