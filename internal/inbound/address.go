package inbound

import (
	"cmp"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// defaultIPv6Prefix is the least that one subscriber is given.
const defaultIPv6Prefix = 64

// Addresses says how to find a request's client. The zero value trusts no proxy.
type Addresses struct {
	// Trusted are the proxies whose Header is believed. An empty Header means
	// X-Forwarded-For.
	Trusted []netip.Prefix
	Header  string
	// IPv6Prefix is how many leading bits tell IPv6 clients apart; 64 if zero.
	IPv6Prefix int
}

// Client returns the IPv4 address or the IPv6 prefix from which r came.
func (a *Addresses) Client(r *http.Request) string {
	client, ok := parseAddress(r.RemoteAddr)
	if r.RemoteAddr == "@" { // a Unix socket, so a peer on this machine
		client = netip.AddrFrom4([4]byte{127, 0, 0, 1})
		ok = true
	}
	if !ok {
		return r.RemoteAddr
	}
	if a.trusts(client) {
		client = a.forwarded(r.Header, client)
	}
	return group(client, cmp.Or(a.IPv6Prefix, defaultIPv6Prefix))
}

func (a *Addresses) trusts(address netip.Addr) bool {
	return slices.ContainsFunc(a.Trusted, func(p netip.Prefix) bool { return p.Contains(address) })
}

// forwarded walks back from the nearest proxy to the first hop that is not
// trusted. Whatever stands before that hop, the client may have written.
func (a *Addresses) forwarded(header http.Header, client netip.Addr) netip.Addr {
	name := cmp.Or(a.Header, "X-Forwarded-For")
	rest := strings.Join(header.Values(name), ",")
	for rest != "" && a.trusts(client) {
		comma := strings.LastIndexByte(rest, ',')
		hop := rest[comma+1:]
		rest = rest[:max(0, comma)]
		if strings.EqualFold(name, "Forwarded") {
			hop = forParameter(hop)
		}
		address, ok := parseAddress(strings.TrimSpace(hop))
		if !ok {
			break
		}
		client = address
	}
	return client
}

// forParameter returns the "for" of one element of a Forwarded header (RFC 7239).
func forParameter(element string) string {
	for pair := range strings.SplitSeq(element, ";") {
		name, value, _ := strings.Cut(strings.TrimSpace(pair), "=")
		if strings.EqualFold(name, "for") {
			return strings.Trim(value, `"`)
		}
	}
	return ""
}

// parseAddress reads an address with or without a port.
func parseAddress(text string) (address netip.Addr, ok bool) {
	withPort, err := netip.ParseAddrPort(text)
	address = withPort.Addr()
	if err != nil {
		unbracketed := strings.TrimSuffix(strings.TrimPrefix(text, "["), "]")
		address, err = netip.ParseAddr(unbracketed)
	}
	return address.Unmap().WithZone(""), err == nil
}

// Group returns the prefix of that many bits if text is an IPv6 address, a plain
// IPv4 address if it is one in any form, and otherwise text.
func Group(text string, bits int) string {
	if address, ok := parseAddress(text); ok {
		return group(address, bits)
	}
	return text
}

func group(address netip.Addr, bits int) string {
	if address.Is4() {
		return address.String()
	}
	return netip.PrefixFrom(address, bits).Masked().String()
}
