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

// The words that the file uses for package reply's constants. A scope or a unit is
// the index of its word.
var (
	scopeWords = []string{reply.Key: "key", reply.Endpoint: "endpoint", reply.API: "api"}
	unitWords  = []string{
		reply.Guess:             "auto",
		reply.Seconds:           "seconds",
		reply.Milliseconds:      "milliseconds",
		reply.Minutes:           "minutes",
		reply.EpochSeconds:      "epoch_seconds",
		reply.EpochMilliseconds: "epoch_milliseconds",
		reply.EpochMicroseconds: "epoch_microseconds",
		reply.EpochNanoseconds:  "epoch_nanoseconds",
	}
	outcomeWords = []string{string(reply.OK), string(reply.Throttled), string(reply.Retry), string(reply.Fail)}
)

// The effects and faults that a rule can state. A call that took effect is stated by
// the outcome ok, and no reply can show that the fault is on our own side.
var (
	effects = []reply.Effect{reply.NotDone, reply.Unknown}
	faults  = []reply.Fault{reply.JobFault, reply.Outage, reply.Credentials, reply.NoCredit, reply.Blocked}
)

// choose returns the choice that the node names, or nil.
func choose[T fmt.Stringer](node yamldoc.Node, choices []T) *T {
	words := make([]string, len(choices))
	for i, choice := range choices {
		words[i] = choice.String()
	}
	i, ok := node.Choice(words...)
	if !ok {
		return nil
	}
	return new(choices[i])
}

func readReplies(node yamldoc.Node) reply.Rules {
	node.Fields("rules", "waits", "counters")
	var rules reply.Rules
	for _, item := range node.Get("rules").OneOrMore() {
		rules.Cases = append(rules.Cases, readCase(item))
	}
	for _, item := range node.Get("waits").OneOrMore() {
		rules.Waits = append(rules.Waits, readWait(item))
	}
	for _, item := range node.Get("counters").OneOrMore() {
		rules.Counters = append(rules.Counters, readCounter(item))
	}
	return rules
}

func readCase(node yamldoc.Node) reply.Case {
	before := node.Mistakes()
	node.Fields("status", "method", "header", "json", "unless",
		"outcome", "effect", "scope", "fault", "min_wait", "reason")
	rule := reply.Case{
		When:    readMatch(node),
		MinWait: positiveDuration(node.Get("min_wait")),
		Reason:  text(node.Get("reason")),
	}
	if i, ok := node.Get("outcome").Choice(outcomeWords...); ok {
		rule.Outcome = reply.Outcome(outcomeWords[i])
	}
	rule.Effect = choose(node.Get("effect"), effects)
	rule.Fault = choose(node.Get("fault"), faults)
	unless := node.Get("unless")
	if unless.Written() {
		rule.Unless = new(readCondition(unless))
	}
	if i, ok := node.Get("scope").Choice(scopeWords...); ok {
		rule.Scope = new(reply.Scope(i))
	}
	if node.Mistakes() > before {
		return rule
	}

	changesNothing := rule.Outcome == "" && rule.Effect == nil && rule.Scope == nil && rule.Fault == nil &&
		rule.MinWait == 0 && rule.Reason == ""
	isNoFailure := rule.Outcome == reply.OK || rule.Outcome == reply.Throttled
	switch {
	case rule.When.Statuses == nil && rule.When.Tests == nil:
		node.Errorf("would match every reply: give it a status, a header or a json field")
	case rule.Unless != nil && rule.Unless.Statuses == nil && rule.Unless.Methods == nil && rule.Unless.Tests == nil:
		node.Get("unless").Errorf("would match every reply: give it a status, a method, a header or a json field")
	case changesNothing:
		node.Errorf("changes nothing: give it an outcome")
	case rule.Fault != nil && isNoFailure:
		node.Get("fault").Errorf("only a retry or a fail has a fault")
	case rule.Effect != nil && isNoFailure:
		node.Get("effect").Errorf("only a retry or a fail has an effect to state")
	}
	return rule
}

func readMatch(node yamldoc.Node) reply.Match {
	var match reply.Match
	for _, item := range node.Get("status").OneOrMore() {
		match.Statuses = append(match.Statuses, readStatus(item))
	}
	for _, item := range node.Get("method").OneOrMore() {
		if i, ok := item.Choice(RuleMethods...); ok {
			match.Methods = append(match.Methods, RuleMethods[i])
		}
	}
	for _, item := range node.Get("header").Entries() {
		match.Tests = append(match.Tests, readTest(item, headerSource(item, item.Key())))
	}
	for _, item := range node.Get("json").Entries() {
		match.Tests = append(match.Tests, readTest(item, reply.Source{Field: jsonField(item, item.Key())}))
	}
	return match
}

// RuleMethods are the methods that a rule for replies can name.
var RuleMethods = []string{
	http.MethodGet, http.MethodHead, http.MethodOptions,
	http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete,
}

// readCondition reads a match that has no other fields beside it.
func readCondition(node yamldoc.Node) reply.Match {
	node.Fields("status", "method", "header", "json")
	return readMatch(node)
}

var statusPattern = regexp.MustCompile(`^[1-9](?:\d\d|xx)$`)

func readStatus(node yamldoc.Node) reply.StatusRange {
	status := strings.ToLower(text(node))
	if !statusPattern.MatchString(status) {
		node.Errorf("%q is not a status: write one like 429 or 5xx", status)
	}
	from, _ := strconv.Atoi(strings.ReplaceAll(status, "x", "0"))
	to, _ := strconv.Atoi(strings.ReplaceAll(status, "x", "9"))
	return reply.StatusRange{From: from, To: to}
}

func readTest(node yamldoc.Node, source reply.Source) reply.Test {
	if !node.IsMap() {
		test := reply.Test{Source: source, Patterns: texts(node)}
		if test.Patterns == nil {
			node.Errorf(`needs a value to look for, or "*" for any`)
		}
		return test
	}
	if !node.Get("number_after").Written() && !node.Get("exceeds").Written() {
		node.Errorf("needs a value to look for; write a nested field with dots, as in error.code")
		return reply.Test{}
	}
	node.Fields("number_after", "exceeds")
	return reply.Test{
		Source: source,
		Larger: text(node.Require("number_after")),
		Than:   text(node.Require("exceeds")),
	}
}

func headerSource(node yamldoc.Node, name string) reply.Source {
	checkHeaderName(node, name)
	return reply.Source{Header: http.CanonicalHeaderKey(name)}
}

// readSource reads {header: NAME} or {json: FIELD}. A bare name is a header's.
// The node may have otherFields too, which the caller reads.
func readSource(node yamldoc.Node, otherFields ...string) reply.Source {
	if !node.Written() {
		return reply.Source{}
	}
	if !node.IsMap() {
		if strings.Contains(node.Text(), ".") {
			node.Errorf("a bare name is a header's; for a field of the body write {json: %s}", node.Text())
		}
		return headerSource(node, text(node))
	}
	if !checkFields(node, append(otherFields, "header", "param", "json", "unit")...) {
		return reply.Source{}
	}

	var source reply.Source
	kind := oneOf(node, "header", "json")
	switch kind {
	case "header":
		source = headerSource(node.Get(kind), text(node.Get(kind)))
	case "json":
		source.Field = jsonField(node.Get(kind), text(node.Get(kind)))
	}
	source.Param = text(node.Get("param"))
	if source.Param != "" && source.Header == "" {
		node.Get("param").Errorf("only a header has a param")
	}
	unit, _ := node.Get("unit").Choice(unitWords...)
	source.Unit = reply.Unit(unit)
	return source
}

// readWait reads where a reply states a wait, or the three numbers from which one is
// computed.
func readWait(node yamldoc.Node) reply.Wait {
	isComputed := node.Get("needed").Written() || node.Get("available").Written() || node.Get("per_second").Written()
	if !isComputed {
		return reply.Wait{When: readCondition(node.Get("when")), At: readSource(node, "when")}
	}
	node.Fields("needed", "available", "per_second", "when")
	return reply.Wait{
		When:      readCondition(node.Get("when")),
		Needed:    readSource(node.Require("needed")),
		Available: readSource(node.Require("available")),
		PerSecond: readSource(node.Require("per_second")),
	}
}

func readCounter(node yamldoc.Node) reply.Counter {
	if !checkFields(node, "remaining", "used", "max", "reset", "full", "per", "counts", "scope", "when") {
		return reply.Counter{}
	}
	amount := oneOf(node, "remaining", "used")
	scope, _ := node.Get("scope").Choice(scopeWords...)
	counter := reply.Counter{
		When:   readCondition(node.Get("when")),
		Amount: readSource(node.Get(amount)),
		Used:   amount == "used",
		Max:    readSource(node.Get("max")),
		Period: positiveDuration(node.Get("per")),
		Counts: readCostName(node.Get("counts")),
		Scope:  reply.Scope(scope),
	}
	if node.Get("max").Written() && amount == "remaining" {
		node.Get("max").Errorf("goes with used, not with remaining")
	}
	if node.Get("reset").Written() || node.Get("full").Written() {
		when := oneOf(node, "reset", "full")
		counter.Reset = readSource(node.Get(when))
		counter.UntilFull = when == "full"
	}
	return counter
}
