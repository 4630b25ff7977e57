package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/sluice/sluice/internal/config/yamldoc"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/job/route"
)

func (c *Config) readRoute(n yamldoc.Node) *route.Route {
	before := n.Mistakes()
	n.Fields("match", "api", "key", "id", "method", "path", "query", "headers", "body",
		"metadata", "cost", "priority", "not_before", "expires_at", "task_token", "notify")
	spec := route.Spec{
		Match:     readEventMatch(n.Get("match")),
		API:       text(n.Get("api")),
		Key:       text(n.Get("key")),
		ID:        text(n.Get("id")),
		Method:    text(n.Get("method")),
		Path:      text(n.Require("path")),
		Query:     textMap(n.Get("query")),
		Headers:   textMap(n.Get("headers")),
		Body:      n.Get("body").JSON(),
		Metadata:  n.Get("metadata").JSON(),
		Cost:      n.Get("cost").JSON(),
		Priority:  text(n.Get("priority")),
		NotBefore: text(n.Get("not_before")),
		ExpiresAt: text(n.Get("expires_at")),
		TaskToken: text(n.Get("task_token")),
		Notify:    c.readRouteNotify(n.Get("notify")),
	}
	if n.Mistakes() > before {
		return nil
	}
	c.checkRoute(n, &spec)
	r, err := route.Compile(spec)
	if err != nil {
		blame(n, err)
	}
	return r
}

func isTemplate(s string) bool { return strings.Contains(s, "{") }

// readRouteNotify keeps an empty list, which means no target, apart from none.
func (c *Config) readRouteNotify(n yamldoc.Node) []string {
	if !n.IsSet() {
		return nil
	}
	names := []string{}
	for _, item := range n.OneOrMore() {
		name := text(item)
		if !isTemplate(name) {
			c.readNotify(item)
		}
		names = append(names, name)
	}
	return names
}

// checkRoute refuses what would send every event that the route matches to the DLQ.
func (c *Config) checkRoute(n yamldoc.Node, spec *route.Spec) {
	if isTemplate(spec.API) || len(c.APIs) == 0 {
		return
	}
	probe := job.Job{API: spec.API, Key: spec.Key, Path: spec.Path, Headers: spec.Headers}
	if isTemplate(spec.Key) {
		probe.Key = "any"
	}
	a, err := c.Find(spec.API)
	if err != nil {
		blame(n, err)
		return
	}
	for _, err := range []error{a.admitKey(&probe), a.admitHeaders(&probe)} {
		if err != nil {
			blame(n, err)
		}
	}
	// A placeholder in the first segment could make a path that needs no key.
	first, _, _ := strings.Cut(strings.TrimPrefix(spec.Path, "/"), "/")
	if err := a.admitKeyless(&probe); err != nil && !isTemplate(first) {
		// The other routes still work, so this is no reason to stop them.
		line, _ := n.Position()
		c.Warnings = append(c.Warnings, fmt.Sprintf("the route on line %d will have its events refused: %v", line, err))
	}
}

// blame records err at the field of the route that it names, or as near to it as the file goes.
func blame(n yamldoc.Node, err error) {
	e, ok := errors.AsType[*job.Error](err)
	if !ok || e.Field == "" {
		n.Errorf("%v", err)
		return
	}
	first, rest, _ := strings.Cut(e.Field, ".")
	for n = n.Get(first); rest != "" && !n.Get(rest).Written(); n = n.Get(first) {
		first, rest, _ = strings.Cut(rest, ".")
	}
	if rest != "" {
		n = n.Get(rest)
	}
	n.Errorf("%s", e.Message)
}

func readEventMatch(n yamldoc.Node) map[string]any {
	if len(n.Entries()) == 0 {
		return nil
	}
	var match map[string]any
	decoder := json.NewDecoder(bytes.NewReader(n.JSON()))
	decoder.UseNumber()
	if err := decoder.Decode(&match); err != nil {
		n.Errorf("%v", err)
	}
	return match
}

func textMap(n yamldoc.Node) map[string]string {
	if !n.IsSet() {
		return nil
	}
	values := map[string]string{}
	for _, entry := range n.Entries() {
		values[entry.Key()] = entry.Text()
	}
	return values
}
