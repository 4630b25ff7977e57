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

func (c *Config) readRoute(node yamldoc.Node) *route.Route {
	before := node.Mistakes()
	node.Fields("match", "api", "key", "id", "method", "path", "query", "headers", "body",
		"metadata", "cost", "priority", "not_before", "expires_at", "task_token", "notify")
	spec := route.Spec{
		Match:     readEventMatch(node.Get("match")),
		API:       text(node.Get("api")),
		Key:       text(node.Get("key")),
		ID:        text(node.Get("id")),
		Method:    text(node.Get("method")),
		Path:      text(node.Require("path")),
		Query:     textMap(node.Get("query")),
		Headers:   textMap(node.Get("headers")),
		Body:      node.Get("body").JSON(),
		Metadata:  node.Get("metadata").JSON(),
		Cost:      node.Get("cost").JSON(),
		Priority:  text(node.Get("priority")),
		NotBefore: text(node.Get("not_before")),
		ExpiresAt: text(node.Get("expires_at")),
		TaskToken: text(node.Get("task_token")),
		Notify:    c.readRouteNotify(node.Get("notify")),
	}
	if node.Mistakes() > before {
		return nil
	}

	c.checkRoute(node, &spec)
	compiled, err := route.Compile(spec)
	if err != nil {
		reportRouteError(node, err)
	}
	return compiled
}

func isTemplate(s string) bool { return strings.Contains(s, "{") }

// readRouteNotify returns nil if the node is unset, which means the API's own targets,
// and an empty slice for an empty list, which means no target.
func (c *Config) readRouteNotify(node yamldoc.Node) []string {
	if !node.IsSet() {
		return nil
	}
	names := []string{}
	for _, item := range node.OneOrMore() {
		name := text(item)
		if !isTemplate(name) {
			c.readNotify(item) // This only checks that the target exists.
		}
		names = append(names, name)
	}
	return names
}

// checkRoute refuses what would send every event that the route matches to the DLQ.
func (c *Config) checkRoute(node yamldoc.Node, spec *route.Spec) {
	if isTemplate(spec.API) || len(c.APIs) == 0 {
		return
	}
	probe := job.Job{API: spec.API, Key: spec.Key, Path: spec.Path, Headers: spec.Headers}
	if isTemplate(spec.Key) {
		probe.Key = "any"
	}
	api, err := c.Find(spec.API)
	if err != nil {
		reportRouteError(node, err)
		return
	}
	if err := api.admitKey(&probe); err != nil {
		reportRouteError(node, err)
	}
	if err := api.admitHeaders(&probe); err != nil {
		reportRouteError(node, err)
	}

	// A placeholder in the first segment could make a path that needs no key.
	firstSegment, _, _ := strings.Cut(strings.TrimPrefix(spec.Path, "/"), "/")
	if isTemplate(firstSegment) {
		return
	}
	if err := api.admitMissingKey(&probe); err != nil {
		// The other routes still work, so this is no reason to stop them.
		line, _ := node.Position()
		warning := fmt.Sprintf("the route on line %d will have its events refused: %v", line, err)
		c.Warnings = append(c.Warnings, warning)
	}
}

// reportRouteError records err at the field of the route that it names or, if that is
// not written, at the nearest place that is.
func reportRouteError(node yamldoc.Node, err error) {
	jobErr, ok := errors.AsType[*job.Error](err)
	if !ok || jobErr.Field == "" {
		node.Errorf("%v", err)
		return
	}
	// A name may hold dots of its own, so the rest is tried as one name at each step.
	name, rest, _ := strings.Cut(jobErr.Field, ".")
	node = node.Get(name)
	for rest != "" && !node.Get(rest).Written() {
		name, rest, _ = strings.Cut(rest, ".")
		node = node.Get(name)
	}
	if rest != "" {
		node = node.Get(rest)
	}
	node.Errorf("%s", jobErr.Message)
}

func readEventMatch(node yamldoc.Node) map[string]any {
	if len(node.Entries()) == 0 {
		return nil
	}
	var match map[string]any
	decoder := json.NewDecoder(bytes.NewReader(node.JSON()))
	decoder.UseNumber()
	if err := decoder.Decode(&match); err != nil {
		node.Errorf("%v", err)
	}
	return match
}

func textMap(node yamldoc.Node) map[string]string {
	if !node.IsSet() {
		return nil
	}
	values := map[string]string{}
	for _, entry := range node.Entries() {
		values[entry.Key()] = entry.Text()
	}
	return values
}
