package config

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/sluice/sluice/internal/config/preset"
	"github.com/sluice/sluice/internal/config/yamldoc"
	"github.com/sluice/sluice/internal/text/spell"
)

// Presets lists the presets' names in alphabetical order.
func Presets() []string { return preset.Names() }

// PresetAPI returns an API with only a preset's Replies and its URL, if it has one. For
// "" it returns an empty API, whose replies are read by the general rules.
func PresetAPI(name string) (*API, error) {
	if name == "" {
		return &API{}, nil
	}
	node, err := openPreset(name)
	if err != nil {
		return nil, err
	}
	api := &API{URL: httpURL(node.Get("url")), Replies: readReplies(node.Get("replies"))}
	return api, node.Err()
}

func presetText(name string) ([]byte, error) {
	data, ok := preset.Lookup(strings.ToLower(name))
	if !ok {
		return nil, fmt.Errorf("unknown preset %q; %s", name, spell.Hint(name, Presets()))
	}
	return data, nil
}

func openPreset(name string) (yamldoc.Node, error) {
	data, err := presetText(name)
	if err != nil {
		return yamldoc.Node{}, err
	}
	return yamldoc.Parse("preset "+name, data)
}

// customerURLs are examples for the presets that have no url, since each customer has their own.
var customerURLs = map[string]string{
	"jira":       "https://your-site.atlassian.net/rest/api/3",
	"salesforce": "https://your-org.my.salesforce.com/services/data/v62.0",
	"shopify":    "https://your-store.myshopify.com/admin/api/2025-10",
	"zendesk":    "https://your-subdomain.zendesk.com/api/v2",
}

func exampleURL(preset string) string {
	return cmp.Or(customerURLs[strings.ToLower(preset)], "https://api.example.com/v2")
}
