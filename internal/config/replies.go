package config

import (
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/config/yamldoc"
	"github.com/sluice/sluice/internal/reply"
)

// The words for reply's constants, in their order.
var (
	scopeWords = []string{reply.Key: "key", reply.Endpoint: "endpoint", reply.API: "api"}
	unitWords  = []string{
		reply.Guess: "auto", reply.Seconds: "seconds", reply.Milliseconds: "milliseconds", reply.Minutes: "minutes",
		reply.EpochSeconds: "epoch_seconds", reply.EpochMilliseconds: "epoch_milliseconds",
		reply.EpochMicroseconds: "epoch_microseconds", reply.EpochNanoseconds: "epoch_nanoseconds",
	}
	outcomeWords = []string{string(reply.OK), string(reply.Throttled), string(reply.Retry), string(reply.Fail)}
)

// What a rule can state. What is done has the outcome ok, and no reply shows a local fault.
var (
	effects = []reply.Effect{reply.NotDone, reply.Unknown}
	faults  = []reply.Fault{reply.JobFault, reply.Outage, reply.Credentials, reply.NoCredit, reply.Blocked}
)

// choose returns the choice that n names, or nil.
func choose[T fmt.Stringer](n yamldoc.Node, choices []T) *T {
	words := make([]string, len(choices))
	for i, choice := range choices {
		words[i] = choice.String()
	}
	i, ok := n.Choice(words...)
	if !ok {
		return nil
	}
	return new(choices[i])
}

func readReplies(n yamldoc.Node) reply.Rules {
	n.Fields("rules", "waits", "counters")
	var rules reply.Rules
	for _, item := range n.Get("rules").OneOrMore() {
		rules.Cases = append(rules.Cases, readCase(item))
	}
	for _, item := range n.Get("waits").OneOrMore() {
		rules.Waits = append(rules.Waits, readWait(item))
	}
	for _, item := range n.Get("counters").OneOrMore() {
		rules.Counters = append(rules.Counters, readCounter(item))
	}
	return rules
}

func readCase(n yamldoc.Node) reply.Case {
	before := n.Mistakes()
	n.Fields("status", "method", "header", "json", "unless", "outcome", "effect", "scope", "fault", "min_wait", "reason")
	c := reply.Case{When: readMatch(n), MinWait: positiveSpan(n.Get("min_wait")), Reason: text(n.Get("reason"))}
	if i, ok := n.Get("outcome").Choice(outcomeWords...); ok {
		c.Outcome = reply.Outcome(outcomeWords[i])
	}
	c.Effect = choose(n.Get("effect"), effects)
	c.Fault = choose(n.Get("fault"), faults)
	unless := n.Get("unless")
	if unless.Written() {
		c.Unless = new(readCondition(unless))
	}
	if i, ok := n.Get("scope").Choice(scopeWords...); ok {
		c.Scope = new(reply.Scope(i))
	}
	switch {
	case n.Mistakes() > before:
	case c.When.Statuses == nil && c.When.Tests == nil:
		n.Errorf("would match every reply: give it a status, a header or a json field")
	case c.Unless != nil && c.Unless.Statuses == nil && c.Unless.Methods == nil && c.Unless.Tests == nil:
		n.Get("unless").Errorf("would match every reply: give it a status, a method, a header or a json field")
	case c.Outcome == "" && c.Effect == nil && c.Scope == nil && c.Fault == nil && c.MinWait == 0 && c.Reason == "":
		n.Errorf("changes nothing: give it an outcome")
	case c.Fault != nil && (c.Outcome == reply.OK || c.Outcome == reply.Throttled):
		n.Get("fault").Errorf("only a retry or a fail has a fault")
	case c.Effect != nil && (c.Outcome == reply.OK || c.Outcome == reply.Throttled):
		n.Get("effect").Errorf("only a retry or a fail has an effect to state")
	}
	return c
}

func readMatch(n yamldoc.Node) reply.Match {
	var m reply.Match
	for _, item := range n.Get("status").OneOrMore() {
		m.Statuses = append(m.Statuses, readStatus(item))
	}
	for _, item := range n.Get("method").OneOrMore() {
		if i, ok := item.Choice(RuleMethods...); ok {
			m.Methods = append(m.Methods, RuleMethods[i])
		}
	}
	for _, item := range n.Get("header").Entries() {
		m.Tests = append(m.Tests, readTest(item, headerSource(item, item.Key())))
	}
	for _, item := range n.Get("json").Entries() {
		m.Tests = append(m.Tests, readTest(item, reply.Source{Field: jsonField(item, item.Key())}))
	}
	return m
}

// RuleMethods are the methods that a rule for replies can name.
var RuleMethods = []string{
	http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete,
}

// readCondition reads a match that has no other fields beside it.
func readCondition(n yamldoc.Node) reply.Match {
	n.Fields("status", "method", "header", "json")
	return readMatch(n)
}

var statusPattern = regexp.MustCompile(`^[1-9](?:\d\d|xx)$`)

func readStatus(n yamldoc.Node) reply.StatusRange {
	status := strings.ToLower(text(n))
	if !statusPattern.MatchString(status) {
		n.Errorf("%q is not a status: write one like 429 or 5xx", status)
	}
	from, _ := strconv.Atoi(strings.ReplaceAll(status, "x", "0"))
	to, _ := strconv.Atoi(strings.ReplaceAll(status, "x", "9"))
	return reply.StatusRange{From: from, To: to}
}

func readTest(n yamldoc.Node, source reply.Source) reply.Test {
	if !n.IsMap() {
		t := reply.Test{Source: source, Patterns: texts(n)}
		if t.Patterns == nil {
			n.Errorf(`needs a value to look for, or "*" for any`)
		}
		return t
	}
	if !n.Get("number_after").Written() && !n.Get("exceeds").Written() {
		n.Errorf("needs a value to look for; write a nested field with dots, as in error.code")
		return reply.Test{}
	}
	n.Fields("number_after", "exceeds")
	return reply.Test{Source: source, Larger: text(n.Require("number_after")), Than: text(n.Require("exceeds"))}
}

func headerSource(n yamldoc.Node, name string) reply.Source {
	checkHeaderName(n, name)
	return reply.Source{Header: http.CanonicalHeaderKey(name)}
}

// readSource reads {header: NAME} or {json: FIELD}. A bare name is a header's.
// n may have other fields too.
func readSource(n yamldoc.Node, other ...string) reply.Source {
	var s reply.Source
	switch {
	case !n.Written():
		return s
	case !n.IsMap():
		if strings.Contains(n.Text(), ".") {
			n.Errorf("a bare name is a header's; for a field of the body write {json: %s}", n.Text())
		}
		return headerSource(n, text(n))
	case !knownFields(n, append(other, "header", "param", "json", "unit")...):
		return s
	}
	kind := oneOf(n, "header", "json")
	switch kind {
	case "header":
		s = headerSource(n.Get(kind), text(n.Get(kind)))
	case "json":
		s.Field = jsonField(n.Get(kind), text(n.Get(kind)))
	}
	s.Param = text(n.Get("param"))
	if s.Param != "" && s.Header == "" {
		n.Get("param").Errorf("only a header has a param")
	}
	unit, _ := n.Get("unit").Choice(unitWords...)
	s.Unit = reply.Unit(unit)
	return s
}

func readWait(n yamldoc.Node) reply.Wait {
	if !n.Get("needed").Written() && !n.Get("available").Written() && !n.Get("per_second").Written() {
		return reply.Wait{When: readCondition(n.Get("when")), At: readSource(n, "when")}
	}
	n.Fields("needed", "available", "per_second", "when")
	return reply.Wait{
		When:      readCondition(n.Get("when")),
		Needed:    readSource(n.Require("needed")),
		Available: readSource(n.Require("available")),
		PerSecond: readSource(n.Require("per_second")),
	}
}

func readCounter(n yamldoc.Node) reply.Counter {
	if !knownFields(n, "remaining", "used", "max", "reset", "full", "per", "counts", "scope", "when") {
		return reply.Counter{}
	}
	amount := oneOf(n, "remaining", "used")
	scope, _ := n.Get("scope").Choice(scopeWords...)
	c := reply.Counter{
		When:   readCondition(n.Get("when")),
		Amount: readSource(n.Get(amount)),
		Used:   amount == "used",
		Max:    readSource(n.Get("max")),
		Period: positiveSpan(n.Get("per")),
		Counts: readCostName(n.Get("counts")),
		Scope:  reply.Scope(scope),
	}
	if n.Get("max").Written() && amount == "remaining" {
		n.Get("max").Errorf("goes with used, not with remaining")
	}
	if n.Get("reset").Written() || n.Get("full").Written() {
		when := oneOf(n, "reset", "full")
		c.Reset = readSource(n.Get(when))
		c.UntilFull = when == "full"
	}
	return c
}
