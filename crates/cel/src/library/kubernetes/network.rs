//! IP addresses and CIDR ranges.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use kanon_value::go::quote;

use crate::EvalError;
use crate::error::{Fallible, fail};
use crate::library::{Call, Function, function};
use crate::val::{Opaque, Val};

pub(crate) const FUNCTIONS: &[Function] = &[
    function("ip(string) net.IP", |call| call.opaque(Opaque::Ip(ip(call, 0)?))),
    function("isIP(string) bool", |call| Ok(Val::Bool(ip(call, 0).is_ok()))),
    function("ip.isCanonical(string) bool", |call| {
        Ok(Val::Bool(ip(call, 0)?.to_string() == call.str(0)?))
    }),
    function("<net.IP>.family() int", |call| {
        Ok(Val::Int(if ip(call, 0)?.is_ipv4() { 4 } else { 6 }))
    }),
    function("<net.IP>.isUnspecified() bool", |call| Ok(Val::Bool(ip(call, 0)?.is_unspecified()))),
    function("<net.IP>.isLoopback() bool", |call| Ok(Val::Bool(ip(call, 0)?.is_loopback()))),
    function("<net.IP>.isLinkLocalMulticast() bool", |call| {
        Ok(Val::Bool(match ip(call, 0)? {
            IpAddr::V4(address) => matches!(address.octets(), [224, 0, 0, _]),
            IpAddr::V6(address) => {
                matches!(address.octets(), [0xff, scope, ..] if scope & 0x0f == 2)
            }
        }))
    }),
    function("<net.IP>.isLinkLocalUnicast() bool", |call| {
        Ok(Val::Bool(is_link_local(ip(call, 0)?)))
    }),
    function("<net.IP>.isGlobalUnicast() bool", |call| {
        let address = ip(call, 0)?;
        let is_special =
            address.is_unspecified() || address.is_loopback() || address.is_multicast();
        Ok(Val::Bool(!is_special && !is_link_local(address) && address != Ipv4Addr::BROADCAST))
    }),
    function("cidr(string) net.CIDR", |call| call.opaque(Opaque::Cidr(cidr(call, 0)?))),
    function("isCIDR(string) bool", |call| Ok(Val::Bool(cidr(call, 0).is_ok()))),
    function("<net.CIDR>.containsIP(T) bool for string|net.IP", |call| {
        Ok(Val::Bool(cidr(call, 0)?.contains(ip(call, 1)?)))
    }),
    function("<net.CIDR>.containsCIDR(T) bool for string|net.CIDR", |call| {
        let (outer, inner) = (cidr(call, 0)?, cidr(call, 1)?);
        Ok(Val::Bool(outer.bits <= inner.bits && outer.contains(inner.address)))
    }),
    function("<net.CIDR>.ip() net.IP", |call| call.opaque(Opaque::Ip(cidr(call, 0)?.address))),
    function("<net.CIDR>.prefixLength() int", |call| Ok(Val::Int(cidr(call, 0)?.bits.into()))),
    function("<net.CIDR>.masked() net.CIDR", |call| {
        call.opaque(Opaque::Cidr(cidr(call, 0)?.masked()))
    }),
];

/// An address as it was written, and how many of its bits name the network.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Cidr {
    address: IpAddr,
    bits: u32,
}

impl Cidr {
    fn masked(self) -> Self {
        let address = match self.address {
            IpAddr::V4(it) => {
                Ipv4Addr::from(it.to_bits() & !u32::MAX.unbounded_shr(self.bits)).into()
            }
            IpAddr::V6(it) => {
                Ipv6Addr::from(it.to_bits() & !u128::MAX.unbounded_shr(self.bits)).into()
            }
        };
        Self { address, ..self }
    }

    fn contains(self, address: IpAddr) -> bool {
        self.masked() == Self { address, ..self }.masked()
    }
}

impl fmt::Display for Cidr {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.address, self.bits)
    }
}

fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

fn is_mapped(address: IpAddr) -> bool {
    address.to_canonical() != address
}

/// The argument, which is an address or the text of one.
fn ip(call: &Call<'_, '_>, index: usize) -> Fallible<IpAddr> {
    if let Val::Opaque(Opaque::Ip(address)) = call.value(index) {
        return Ok(*address);
    }
    let text = call.str(index)?;
    let has_zone = || text.split_once('%').is_some_and(|parts| parts.0.parse::<Ipv6Addr>().is_ok());
    match text.parse() {
        Ok(address) if !is_mapped(address) => Ok(address),
        Ok(_) => fail!("IPv4-mapped IPv6 address {} is not allowed", quote(text)),
        Err(_) if has_zone() => fail!("IP address {} with zone value is not allowed", quote(text)),
        Err(_) => fail!(
            "IP Address {0} parse error during conversion from string: ParseAddr({0}): unable to parse IP",
            quote(text)
        ),
    }
}

/// The argument, which is a range or the text of one.
fn cidr(call: &Call<'_, '_>, index: usize) -> Fallible<Cidr> {
    const PREFIX: &str = "network address parse error during conversion from string";
    if let Val::Opaque(Opaque::Cidr(cidr)) = call.value(index) {
        return Ok(*cidr);
    }
    let text = call.str(index)?;
    let refuse = |cause: &str| {
        EvalError::new(format_args!(
            "{PREFIX}: {PREFIX}: netip.ParsePrefix({}): {cause}",
            quote(text)
        ))
    };
    let (address, length) = text.rsplit_once('/').ok_or_else(|| refuse("no '/'"))?;
    let address: IpAddr = address
        .parse()
        .map_err(|_| refuse(&format!("ParseAddr({}): unable to parse IP", quote(address))))?;
    let bits = length.parse::<u32>().ok().filter(|bits| bits.to_string() == length);
    let bits = bits.ok_or_else(|| refuse(&format!("bad bits after slash: {}", quote(length))))?;
    if bits > if address.is_ipv4() { 32 } else { 128 } {
        return Err(refuse("prefix length out of range"));
    }
    if is_mapped(address) {
        return fail!("{PREFIX}: IPv4-mapped IPv6 address {} is not allowed", quote(text));
    }
    Ok(Cidr { address, bits })
}
