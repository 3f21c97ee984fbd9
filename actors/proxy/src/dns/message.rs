//! Queries and answers on the wire. No I/O.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use hickory_resolver::proto::op::{Edns, Message, OpCode, Query, ResponseCode};
use hickory_resolver::proto::rr::rdata::{CNAME, PTR, SOA, SRV};
use hickory_resolver::proto::rr::{DNSClass, Name, RData, Record as ResourceRecord, RecordType};
use hickory_resolver::proto::serialize::binary::{BinEncodable, BinEncoder};

use super::zone::{Lookup, Zone, ZoneRecord};

/// Short, because resolvers that cache cannot be told of a change.
const TIME_TO_LIVE: u32 = 5;
const MAX_ALIASES: usize = 8;
const HEADER_BYTES: usize = 12;
/// Bits of a header's third byte.
const IS_RESPONSE: u8 = 0x80;
const IS_TRUNCATED: u8 = 0x02;
const PLAIN_DATAGRAM_BYTES: u16 = 512;
pub const MAX_DATAGRAM_BYTES: u16 = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Udp,
    Tcp,
}

pub enum DnsDecision {
    /// It is no query, and answering could start a loop between servers.
    Ignore,
    Answer(DnsReply),
    /// The reply needs upstream's answer about a name outside: the one that was asked for, or an alias's target.
    Forward(DnsReply, Query),
}

pub struct DnsReply {
    message: Message,
    max_bytes: u16,
}

/// What upstream says.
pub struct Forwarded {
    pub code: ResponseCode,
    pub answers: Vec<ResourceRecord>,
    pub authorities: Vec<ResourceRecord>,
}

pub fn decide(query: &[u8], transport: Transport, zone: Option<Zone>) -> DnsDecision {
    let Some(&[high, low, flags, ..]) = query.first_chunk::<HEADER_BYTES>() else { return DnsDecision::Ignore };
    if flags & IS_RESPONSE != 0 {
        return DnsDecision::Ignore;
    }
    let Ok(query) = Message::from_vec(query) else {
        let message = Message::error_msg(u16::from_be_bytes([high, low]), OpCode::Query, ResponseCode::FormErr);
        return DnsDecision::Answer(DnsReply { message, max_bytes: PLAIN_DATAGRAM_BYTES });
    };
    let reply = DnsReply::new(&query, transport);
    match (&query.queries[..], zone) {
        _ if query.metadata.op_code != OpCode::Query => DnsDecision::Answer(reply.with(ResponseCode::NotImp)),
        ([question], _) if ![DNSClass::IN, DNSClass::ANY].contains(&question.query_class()) => {
            DnsDecision::Answer(reply.with(ResponseCode::NotImp))
        }
        ([question], Some(zone)) => resolve(question, reply, &zone),
        ([_], None) => DnsDecision::Answer(reply.with(ResponseCode::ServFail)),
        _ => DnsDecision::Answer(reply.with(ResponseCode::FormErr)),
    }
}

/// As for a query for the addresses of `host`.
pub fn decide_address(host: &str, zone: &Zone) -> DnsDecision {
    let Some(host) = name(host) else { return DnsDecision::Ignore };
    resolve(&Query::query(host, RecordType::A), DnsReply::new(&Message::query(), Transport::Tcp), zone)
}

/// `None` for a text that is too long to be a name.
fn name(text: &str) -> Option<Name> {
    Name::from_labels(text.split_terminator('.').map(str::as_bytes)).ok()
}

fn record(owner: Name, data: RData) -> ResourceRecord {
    ResourceRecord::from_rdata(owner, TIME_TO_LIVE, data)
}

fn data(record: &ZoneRecord) -> Option<RData> {
    Some(match record {
        ZoneRecord::Address(address) => RData::A((*address).into()),
        ZoneRecord::Alias(target) => RData::CNAME(CNAME(name(target)?)),
        ZoneRecord::Pointer(target) => RData::PTR(PTR(name(target)?)),
        ZoneRecord::Service { target, port, .. } => RData::SRV(SRV::new(0, 100, *port, name(target)?)),
    })
}

fn resolve(question: &Query, mut reply: DnsReply, zone: &Zone) -> DnsDecision {
    let wanted = question.query_type();
    let mut owner = question.name().clone();
    for _ in 0..MAX_ALIASES {
        let records = match zone.look_up(owner.to_lowercase().to_ascii().trim_end_matches('.')) {
            Lookup::Found(records) => records,
            Lookup::NoSuchName => return DnsDecision::Answer(reply.with(ResponseCode::NXDomain).denied_by(zone)),
            Lookup::Elsewhere => return DnsDecision::Forward(reply, Query::query(owner, wanted)),
        };
        let mut found: Vec<_> = records.iter().filter_map(data).collect();
        // Members that share a host name differ only in their addresses.
        found.dedup();
        reply.message.metadata.authoritative = true;
        if let [alias @ RData::CNAME(CNAME(target))] = &found[..]
            && wanted != RecordType::CNAME
        {
            reply.message.answers.push(record(std::mem::replace(&mut owner, target.clone()), alias.clone()));
            continue;
        }
        found.retain(|data| wanted == RecordType::ANY || wanted == data.record_type());
        // Most clients take the first address, so each query starts somewhere else.
        let Some(start) = usize::from(reply.message.metadata.id).checked_rem(found.len()) else {
            return DnsDecision::Answer(reply.denied_by(zone));
        };
        found.rotate_left(start);
        reply.message.answers.extend(found.into_iter().map(|data| record(owner.clone(), data)));
        if wanted == RecordType::SRV {
            reply.message.additionals = addresses_of_targets(&records);
        }
        return DnsDecision::Answer(reply);
    }
    reply.message.answers.clear();
    DnsDecision::Answer(reply.with(ResponseCode::ServFail))
}

/// They spare a client one query for each target, and some clients never make those.
fn addresses_of_targets(records: &[ZoneRecord]) -> Vec<ResourceRecord> {
    let targets = records.iter().filter_map(|record| match record {
        ZoneRecord::Service { target, address, .. } => Some((target, *address)),
        _ => None,
    });
    let distinct = BTreeSet::from_iter(targets).into_iter();
    distinct.filter_map(|(target, address)| Some(record(name(target)?, RData::A(address.into())))).collect()
}

impl DnsReply {
    fn new(query: &Message, transport: Transport) -> Self {
        let mut message = Message::response(query.metadata.id, query.metadata.op_code);
        message.metadata.recursion_available = true;
        message.metadata.recursion_desired = query.metadata.recursion_desired;
        message.queries.extend(query.queries.first().cloned());
        if query.edns.is_some() {
            message.edns.insert(Edns::new()).set_max_payload(MAX_DATAGRAM_BYTES);
        }
        let max_bytes = match transport {
            Transport::Udp => query.max_payload().clamp(PLAIN_DATAGRAM_BYTES, MAX_DATAGRAM_BYTES),
            Transport::Tcp => u16::MAX,
        };
        Self { message, max_bytes }
    }

    fn with(mut self, code: ResponseCode) -> Self {
        self.message.metadata.response_code = code;
        self
    }

    /// Says that there is nothing to find, and for how long that may be remembered.
    fn denied_by(mut self, zone: &Zone) -> Self {
        let within = |prefix: &str| name(&format!("{prefix}{}", zone.domain())).unwrap_or_else(Name::root);
        let authority = SOA::new(within("ns.dns."), within("hostmaster."), 1, 7200, 1800, 86_400, TIME_TO_LIVE);
        self.message.metadata.authoritative = true;
        self.message.authorities.push(record(within(""), RData::SOA(authority)));
        self
    }

    /// Adds what upstream said, if any server answered.
    pub fn completed_by(mut self, upstream: Option<Forwarded>) -> Self {
        let Some(Forwarded { code, answers, authorities }) = upstream else { return self.with(ResponseCode::ServFail) };
        self.message.answers.extend(answers);
        self.message.authorities.extend(authorities);
        self.with(code)
    }

    pub fn addresses(&self) -> Vec<Ipv4Addr> {
        let address =
            |answer: &ResourceRecord| if let RData::A(address) = answer.data { Some(address.0) } else { None };
        self.message.answers.iter().filter_map(address).collect()
    }

    /// As many answers as fit. If some do not, the client is told to ask again by TCP. Additional records are not worth that.
    pub fn encode(mut self) -> Option<Vec<u8>> {
        let bytes = self.emit()?;
        if bytes.get(2)? & IS_TRUNCATED == 0 || self.message.additionals.is_empty() {
            return Some(bytes);
        }
        self.message.additionals.clear();
        self.emit()
    }

    fn emit(&self) -> Option<Vec<u8>> {
        let mut bytes = Vec::with_capacity(PLAIN_DATAGRAM_BYTES.into());
        let mut encoder = BinEncoder::new(&mut bytes);
        encoder.set_max_size(self.max_bytes);
        self.message.emit(&mut encoder).ok()?;
        Some(bytes)
    }
}
