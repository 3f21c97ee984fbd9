//! Queries and answers on the wire. No I/O.

use simple_dns::rdata::{CNAME, OPT, PTR, RData, SOA, SRV};
use simple_dns::{CLASS, Name, OPCODE, Packet, PacketFlag, QTYPE, Question, RCODE, ResourceRecord, TYPE};

use super::zone::{Lookup, Record, Zone};

/// Short, because resolvers that cache cannot be told of a change.
const TIME_TO_LIVE: u32 = 5;
const MOST_ALIASES: usize = 8;
const HEADER_BYTES: usize = 12;
const PLAIN_DATAGRAM_BYTES: u16 = 512;
pub const LARGEST_DATAGRAM_BYTES: u16 = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Udp,
    Tcp,
}

pub enum Decision {
    /// It is no query, and answering could start a loop between servers.
    Ignore,
    Answer(Reply),
    /// Upstream gets the query as it came. The reply is for when none answers.
    Forward(Reply),
    /// The reply ends in an alias for a name outside, which this query asks upstream about.
    Complete(Reply, Vec<u8>),
}

pub struct Reply {
    packet: Packet<'static>,
    most_bytes: usize,
}

pub fn decide(query: &[u8], transport: Transport, zone: Option<Zone>) -> Decision {
    let Some(&[high, low, flags, ..]) = query.first_chunk::<HEADER_BYTES>() else { return Decision::Ignore };
    if flags & 0x80 != 0 {
        return Decision::Ignore;
    }
    let id = u16::from_be_bytes([high, low]);
    // The parser does not know every type of record, and upstream may.
    let Ok(query) = Packet::parse(query) else {
        return Decision::Forward(Reply::new(&Packet::new_query(id), transport).with(RCODE::FormatError));
    };
    let reply = Reply::new(&query, transport);
    match (&query.questions[..], zone) {
        _ if query.opcode() != OPCODE::StandardQuery => Decision::Answer(reply.with(RCODE::NotImplemented)),
        ([question], Some(zone)) => resolve(question, reply, &zone),
        ([_], None) => Decision::Answer(reply.with(RCODE::ServerFailure)),
        _ => Decision::Answer(reply.with(RCODE::FormatError)),
    }
}

fn name(text: &str) -> Name<'static> {
    Name::new_unchecked(text).into_owned()
}

fn record(owner: Name<'static>, data: RData<'static>) -> ResourceRecord<'static> {
    ResourceRecord::new(owner, CLASS::IN, TIME_TO_LIVE, data)
}

fn data(record: &Record) -> RData<'static> {
    match record {
        Record::Address(address) => RData::A((*address).into()),
        Record::Alias(target) => RData::CNAME(CNAME(name(target))),
        Record::Pointer(target) => RData::PTR(PTR(name(target))),
        Record::Service { target, port } => {
            RData::SRV(SRV { priority: 0, weight: 100, port: *port, target: name(target) })
        }
    }
}

fn resolve(question: &Question, mut reply: Reply, zone: &Zone) -> Decision {
    let mut owner = question.qname.clone().into_owned();
    for _ in 0..MOST_ALIASES {
        let mut records = match zone.look_up(&owner.to_string().to_ascii_lowercase()) {
            Lookup::Found(records) => records,
            Lookup::NoSuchName => return Decision::Answer(reply.with(RCODE::NameError).denied_by(zone)),
            Lookup::Elsewhere if reply.packet.answers.is_empty() => {
                return Decision::Forward(reply.with(RCODE::ServerFailure));
            }
            Lookup::Elsewhere => {
                let mut query = Packet::new_query(reply.packet.id());
                query.set_flags(PacketFlag::RECURSION_DESIRED);
                query.questions.push(Question::new(owner, question.qtype, question.qclass, false));
                *query.opt_mut() = Some(options());
                return Decision::Complete(reply, query.build_bytes_vec().unwrap_or_default());
            }
        };
        reply.packet.set_flags(PacketFlag::AUTHORITATIVE_ANSWER);
        if let [alias @ Record::Alias(target)] = &records[..]
            && question.qtype != QTYPE::TYPE(TYPE::CNAME)
        {
            reply.packet.answers.push(record(std::mem::replace(&mut owner, name(target)), data(alias)));
            continue;
        }
        records.retain(|it| question.qtype == QTYPE::ANY || question.qtype == data(it).type_code().into());
        // Most clients take the first address, so each query starts somewhere else.
        let Some(start) = usize::from(reply.packet.id()).checked_rem(records.len()) else {
            return Decision::Answer(reply.denied_by(zone));
        };
        records.rotate_left(start);
        reply.packet.answers.extend(records.iter().map(|it| record(owner.clone(), data(it))));
        return Decision::Answer(reply);
    }
    reply.packet.answers.clear();
    Decision::Answer(reply.with(RCODE::ServerFailure))
}

fn options() -> OPT<'static> {
    OPT { opt_codes: Vec::new(), udp_packet_size: LARGEST_DATAGRAM_BYTES, version: 0 }
}

impl Reply {
    fn new(query: &Packet, transport: Transport) -> Self {
        let mut packet = Packet::new_reply(query.id());
        packet.set_flags(PacketFlag::RECURSION_AVAILABLE);
        if query.has_flags(PacketFlag::RECURSION_DESIRED) {
            packet.set_flags(PacketFlag::RECURSION_DESIRED);
        }
        packet.questions.extend(query.questions.first().cloned().map(Question::into_owned));
        *packet.opt_mut() = query.opt().map(|_| options());
        let offered = query.opt().map_or(0, |options| options.udp_packet_size);
        let most_bytes = match transport {
            Transport::Udp => offered.clamp(PLAIN_DATAGRAM_BYTES, LARGEST_DATAGRAM_BYTES),
            Transport::Tcp => u16::MAX,
        };
        Self { packet, most_bytes: most_bytes.into() }
    }

    pub fn with(mut self, code: RCODE) -> Self {
        *self.packet.rcode_mut() = code;
        self
    }

    /// Says that there is nothing to find, and for how long that may be remembered.
    fn denied_by(mut self, zone: &Zone) -> Self {
        let domain = zone.domain();
        let authority = SOA {
            mname: name(&format!("ns.dns.{domain}")),
            rname: name(&format!("hostmaster.{domain}")),
            serial: 1,
            refresh: 7200,
            retry: 1800,
            expire: 86_400,
            minimum: TIME_TO_LIVE,
        };
        self.packet.set_flags(PacketFlag::AUTHORITATIVE_ANSWER);
        self.packet.name_servers.push(record(name(domain), RData::SOA(authority)));
        self
    }

    /// Adds what upstream said about the last alias.
    pub fn completed_by(mut self, upstream: Option<&[u8]>) -> Self {
        let Some(answer) = upstream.and_then(|bytes| Packet::parse(bytes).ok()) else {
            return self.with(RCODE::ServerFailure);
        };
        if answer.has_flags(PacketFlag::TRUNCATION) {
            self.packet.set_flags(PacketFlag::TRUNCATION);
        }
        let code = answer.rcode();
        self.packet.answers.extend(answer.answers.into_iter().map(ResourceRecord::into_owned));
        self.with(code)
    }

    /// As many answers as fit. If some do not, the client is told to ask again by TCP.
    pub fn encode(mut self) -> Option<Vec<u8>> {
        loop {
            let bytes = self.packet.build_bytes_vec_compressed().ok()?;
            if bytes.len() <= self.most_bytes || self.packet.answers.is_empty() {
                return Some(bytes);
            }
            self.packet.answers.truncate(self.packet.answers.len() * self.most_bytes / bytes.len());
            self.packet.set_flags(PacketFlag::TRUNCATION);
        }
    }
}
